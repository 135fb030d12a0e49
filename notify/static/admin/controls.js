// Copy buttons, auto-saving switches and filter bars.
import { delegateEvent, initElements } from "./dom.js";
import { showToast } from "./toasts.js";

async function copyToClipboard(text, button) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // The Clipboard API is unavailable over plain HTTP, such as on an intranet.
  const textarea = Object.assign(document.createElement("textarea"), { value: text, className: "visually-hidden" });
  button.after(textarea);
  textarea.select();
  const isCopied = document.execCommand("copy");
  textarea.remove();
  button.focus();
  if (!isCopied) throw new Error("The browser refused to copy.");
}

delegateEvent("click", "[data-copy]", async (button) => {
  try {
    await copyToClipboard(button.dataset.copy, button);
  } catch {
    return showToast("The browser did not allow copying. Select the text and copy it by hand.", "error");
  }
  showToast("Copied.");
  button.toggleAttribute("data-copied", true);
  setTimeout(() => button.removeAttribute("data-copied"), 2000);
});

// A page that shows a secret is a POST response. Replacing its history entry makes a reload send a GET
// instead of generating another secret.
initElements("[data-secret]", () => history.replaceState(history.state, "", location.href));

delegateEvent("click", "[data-back]", () => history.back());
initElements("[data-back]", (button) => (button.hidden = history.length < 2));

delegateEvent("htmx:configRequest", "[data-switch]", (input, { detail }) => {
  detail.parameters[input.name] = String(input.checked);
});

// `defaultChecked` stores the last value that the server accepted.
delegateEvent("htmx:afterRequest", "[data-switch]", (input, { detail: { xhr, requestConfig } }) => {
  if (xhr.getResponseHeader("X-Confirmation")) return;
  if (xhr.status >= 200 && xhr.status < 300) {
    const currentChecked = input.checked;
    input.defaultChecked = requestConfig.parameters[input.name] === "true";
    input.checked = currentChecked;
    return;
  }
  input.checked = input.defaultChecked;
  const label = input.labels[0]?.textContent.trim() ?? "The switch";
  showToast(`Not saved: “${label}” is still ${input.checked ? "on" : "off"}.`, "error");
});

delegateEvent("confirmation-declined", "[data-switch]", (input) => (input.checked = input.defaultChecked));

function updateClearFiltersLink(form) {
  form.querySelector("[data-clear-filters]").hidden = ![...new FormData(form).values()].some(Boolean);
}

delegateEvent("click", ".filter-toggle, .settings-toggle", (button) => {
  button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") === "false");
});

initElements("[data-filters]", updateClearFiltersLink);
delegateEvent("htmx:configRequest", "[data-filters]", (form, { detail }) => {
  updateClearFiltersLink(form);
  for (const [name, value] of [...detail.formData]) {
    if (value === "") detail.formData.delete(name);
  }
});
