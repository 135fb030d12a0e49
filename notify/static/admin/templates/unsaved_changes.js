// Tracks unsaved changes in the editor's form, and handles the result of a save.
import { showToast } from "../toasts.js";
import { hasUnsavedChanges, markFormSaved, serializeForm } from "../unsaved_forms.js";
import { showValidationErrors } from "./validation_errors.js";

const MERGE_MESSAGE_KEY = "notify-merge-message";
const resultContainer = document.getElementById("outcome");
export const form = document.getElementById("editor");
form.dataset.untrackedFields = "event tenant type language new_language";
let submittedSnapshot;

const updateUnsavedIndicator = () => (document.getElementById("unsaved").hidden = !hasUnsavedChanges(form));

/** Records the form's current state as saved, then calls `onChange(event)` on every change. */
export function trackChanges(onChange) {
  markFormSaved(form);
  document.addEventListener("input", (event) => {
    const { target } = event;
    if (target.isContentEditable || !(form.contains(target) || target.form === form)) return;
    onChange(event);
    updateUnsavedIndicator();
  });
}

// HTMX omits the value of a submit button that was swapped in outside its form.
form.addEventListener("htmx:configRequest", ({ detail }) => {
  const { name, value } = detail.triggeringEvent?.submitter ?? {};
  if (name) detail.parameters[name] = value;
});

form.addEventListener("htmx:beforeRequest", ({ target }) => target === form && (submittedSnapshot = serializeForm(form)));

resultContainer.addEventListener("htmx:afterSwap", () => {
  const { outcome: result, errors, problems } = resultContainer.querySelector("[data-outcome]").dataset;
  if (result === "saved") markFormSaved(form, submittedSnapshot);
  updateUnsavedIndicator();
  const fieldErrors = Object.entries(JSON.parse(errors)).filter(([name]) => name !== "stamp");
  // Where the preview reports the same errors, both use the origin "draft", so the preview's errors replace these.
  showValidationErrors("wording" in form.elements ? "settings" : "draft", fieldErrors.map(([where, text]) => ({ where, text })));
  if ("wording" in form.elements) showValidationErrors("draft", JSON.parse(problems));
  if (resultContainer.querySelector(".banner")) scrollTo({ top: 0, behavior: "instant" });
  // The form does not display the concurrent edits that the save kept. It is reloaded, unless it was edited meanwhile.
  const mergeMessage = resultContainer.querySelector("[data-merge-message]")?.dataset.mergeMessage;
  if (!mergeMessage || [...document.forms].some(hasUnsavedChanges)) return;
  sessionStorage.setItem(MERGE_MESSAGE_KEY, mergeMessage);
  location.reload();
});

if (sessionStorage.getItem(MERGE_MESSAGE_KEY)) showToast(sessionStorage.getItem(MERGE_MESSAGE_KEY));
sessionStorage.removeItem(MERGE_MESSAGE_KEY);

document.addEventListener("keydown", (event) => {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
});
