import { delegateEvent, initElements } from "./dom.js";

/** Resolves to true if the admin confirms. A leading question in `message` becomes the dialog's heading. */
export function showConfirmDialog(message, { label = "Confirm", danger = true } = {}) {
  const dialog = document.getElementById("confirm");
  const heading = message.match(/^.*\?(?=\s|$)/s)?.[0] ?? "";
  dialog.querySelector("h2").textContent = heading || `${label}?`;
  dialog.querySelector("[data-question]").textContent = message.slice(heading.length).trim();
  const confirmButton = dialog.querySelector("[data-answer]");
  confirmButton.textContent = label;
  confirmButton.className = `btn ${danger ? "btn-danger" : "btn-primary"}`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

function confirmAction(message, button) {
  const buttonText = button?.matches("button") ? button.textContent.trim() : "";
  const label = button?.dataset.confirmLabel || buttonText || undefined;
  return showConfirmDialog(message, { label, danger: !button?.closest("[data-confirm-calm]") });
}

const confirmedForms = new WeakSet();

async function confirmSubmit(form, event) {
  const message = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (!message || confirmedForms.has(form)) return;
  event.preventDefault();
  event.stopPropagation();
  if (!(await confirmAction(message, event.submitter))) return;
  confirmedForms.add(form);
  form.requestSubmit(event.submitter);
  confirmedForms.delete(form);
}

delegateEvent("submit", "form", confirmSubmit, { capture: true });

document.addEventListener("htmx:confirm", async (event) => {
  const { question: message, elt, triggeringEvent, issueRequest } = event.detail;
  if (!message) return;
  event.preventDefault();
  if (await confirmAction(message, triggeringEvent?.submitter ?? elt)) issueRequest(true);
});

// A view can respond with a question instead of acting; see confirmation.py.
document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-Confirmed"] ??= "false";
});

// The listener is on the XHR, because polling may replace the triggering element before the request ends.
document.addEventListener("htmx:beforeSend", ({ detail: { xhr, elt, requestConfig } }) => {
  xhr.addEventListener("load", async () => {
    const confirmation = JSON.parse(xhr.getResponseHeader("X-Confirmation"));
    if (!confirmation) return;
    if (!(await showConfirmDialog(confirmation.question, { label: confirmation.label }))) {
      return elt.dispatchEvent(new Event("confirmation-declined", { bubbles: true }));
    }
    const source = elt.isConnected ? elt : document.body;
    htmx.ajax("POST", requestConfig.path, { source, values: requestConfig.formData, headers: { "X-Confirmed": "true" } });
  });
});

delegateEvent("click", "[data-open]", (button) => document.getElementById(button.dataset.open).showModal());
delegateEvent("click", "[data-close]", (button) => button.closest("dialog")?.close());
initElements("dialog[data-opened]", (dialog) => dialog.showModal());
