// Asks before a reload, a navigation or an HTMX swap discards the input of a form with `data-warn-unsaved`.
import { showConfirmDialog } from "./dialogs.js";
import { delegateEvent, initElements } from "./dom.js";

const UNTRACKED_FIELDS = ["csrf_token", "stamp"];
const savedSnapshots = new WeakMap();
let isRedirecting = false;

/** Returns the form's values, except those of the fields named in its `data-untracked-fields`. */
export function serializeForm(form) {
  const untrackedNames = [...UNTRACKED_FIELDS, ...(form.dataset.untrackedFields?.split(" ") ?? [])];
  return JSON.stringify([...new FormData(form)].filter(([name]) => !untrackedNames.includes(name)));
}

export const markFormSaved = (form, snapshot = serializeForm(form)) => savedSnapshots.set(form, snapshot);
export const hasUnsavedChanges = (form) => savedSnapshots.has(form) && serializeForm(form) !== savedSnapshots.get(form);
const listUnsavedForms = () => [...document.forms].filter(hasUnsavedChanges);

// The value "rejected" marks a form that the server rendered again with input that it did not store.
initElements("form[data-warn-unsaved]", (form) => markFormSaved(form, form.dataset.warnUnsaved === "rejected" ? null : undefined));

delegateEvent("submit", "form[data-warn-unsaved]", (form, event) => event.defaultPrevented || markFormSaved(form));

// A redirect follows an action, such as a reset, that the admin has already confirmed.
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => (isRedirecting ||= /^hx-redirect:/im.test(detail.xhr.getAllResponseHeaders())));
addEventListener("beforeunload", (event) => {
  if (!isRedirecting && listUnsavedForms().length) event.preventDefault();
});

/** Sets the controls of `filterBar` back to the filters of the displayed results. */
function restoreFilters(filterBar) {
  const params = new URLSearchParams(location.search);
  for (const control of filterBar.querySelectorAll("[name]")) control.value = params.get(control.name) ?? "";
}

// A form's own Save and Cancel replace it without asking.
async function confirmSwap(event) {
  const { elt: trigger, target, question, issueRequest } = event.detail;
  const form = listUnsavedForms().find((unsavedForm) => target?.contains(unsavedForm) && !unsavedForm.contains(trigger));
  if (!form) return;
  event.preventDefault();
  event.stopPropagation();
  if (document.getElementById("confirm").open) return;
  const message = `${question ?? "Discard your unsaved changes?"} What you typed in “${form.getAttribute("aria-label")}” is not saved, and will be lost.`;
  if (await showConfirmDialog(message, { label: trigger.dataset.confirmLabel ?? "Discard" })) issueRequest(true);
  else if (trigger.matches("[data-filters]")) restoreFilters(trigger);
}
document.addEventListener("htmx:confirm", confirmSwap, { capture: true });
