// Snippet builder of the Embed screen. The snippet and the preview are rendered from the same attributes.
const form = document.getElementById("builder");
const preview = document.getElementById("preview");
const resetButton = document.getElementById("reset-colours");
const PASSTHROUGH_ATTRIBUTES = ["token-url", "theme", "lang", "inbox-url", "type", "channels"];
let colours = {};

function readAttributes() {
  const formData = new FormData(form);
  const nonEmptyFields = [...formData].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  const attributes = { ...Object.fromEntries(nonEmptyFields.filter(([name]) => PASSTHROUGH_ATTRIBUTES.includes(name))), ...colours };
  const labels = nonEmptyFields.filter(([name]) => name.startsWith("label.")).map(([name, text]) => [name.slice(6), text]);
  for (const name of ["link-only", "toasts"]) if (formData.has(name)) attributes[name] = "";
  if (formData.has("tabs")) attributes.tabs = formData.getAll("tabs").join(", ");
  if (formData.has("types")) attributes[formData.get("narrow")] = formData.getAll("types").join(" ");
  if (formData.has("hide")) attributes.hide = formData.getAll("hide").join(" ");
  if (labels.length) attributes.labels = JSON.stringify(Object.fromEntries(labels));
  return attributes;
}

function serializeAttribute([name, value]) {
  const escapedValue = value.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  if (!escapedValue) return name;
  return escapedValue.includes('"') ? `${name}='${escapedValue.replaceAll("'", "&#39;")}'` : `${name}="${escapedValue}"`;
}

function renderSnippet(tagName, attributes) {
  const scriptUrl = new URL(form.dataset.script, location.href);
  const serializedAttributes = Object.entries(attributes).map(serializeAttribute);
  const attributeMarkup = serializedAttributes.length > 2 ? `\n  ${serializedAttributes.join("\n  ")}\n` : ["", ...serializedAttributes].join(" ");
  const snippet = `<script src="${scriptUrl}" defer></script>\n<${tagName}${attributeMarkup}></${tagName}>`;
  document.querySelector("#snippet code").textContent = snippet;
  document.querySelector("#snippet [data-copy]").dataset.copy = snippet;
}

function renderPreview(tagName, attributes) {
  preview.dataset.theme = attributes.theme ?? "";
  const element = preview.querySelector(tagName) ?? document.createElement(tagName);
  const previewAttributes = { ...attributes, "token-url": form.dataset.previewToken };
  for (const name of element.getAttributeNames()) if (name !== "token" && !(name in previewAttributes)) element.removeAttribute(name);
  for (const [name, value] of Object.entries(previewAttributes)) element.setAttribute(name, value);
  if (!element.isConnected) preview.replaceChildren(element);
}

function updateBuilder() {
  const widgetType = form.elements.part.value;
  for (const fieldset of form.querySelectorAll("[data-parts]")) {
    fieldset.hidden = fieldset.disabled = !fieldset.dataset.parts.split(" ").includes(widgetType);
  }
  form.elements["link-only"].disabled = !form.elements["inbox-url"].value.trim();
  resetButton.hidden = Object.keys(colours).length === 0;
  const tagName = `notify-${widgetType === "single" ? "preferences" : widgetType}`;
  const attributes = readAttributes();
  renderSnippet(tagName, attributes);
  renderPreview(tagName, attributes);
}

form.addEventListener("input", ({ target }) => {
  if (target.dataset.colour) colours[target.dataset.colour] = target.value;
  updateBuilder();
});
form.addEventListener("submit", (event) => event.preventDefault());
resetButton.addEventListener("click", () => {
  colours = {};
  for (const input of form.querySelectorAll("[data-colour]")) input.value = input.defaultValue;
  updateBuilder();
});
preview.addEventListener("notify-open", (event) => event.preventDefault());
updateBuilder();
