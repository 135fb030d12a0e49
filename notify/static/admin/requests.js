// Adds the CSRF token to every request and displays every request failure.
import { delegateEvent, initElements } from "./dom.js";
import { showToast } from "./toasts.js";

const NETWORK_ERROR_MESSAGE = "Notify could not be reached. Check your connection and try again.";
const csrfMeta = document.querySelector("meta[name=csrf-token]");
const signedOutDialog = document.getElementById("signed-out");
let networkErrorToast;
const failureToastsByUrl = new Map();

// Signing in again generates a new CSRF token. It is broadcast to the other tabs, so they can still submit unsaved changes.
if (signedOutDialog) {
  const csrfChannel = new BroadcastChannel(`notify-csrf ${signedOutDialog.querySelector("a").pathname}`);
  csrfChannel.postMessage(csrfMeta.content);
  csrfChannel.addEventListener("message", ({ data }) => {
    csrfMeta.content = data;
    for (const input of document.querySelectorAll("input[name=csrf_token]")) input.value = data;
    signedOutDialog.close();
  });
}

/** Removes the errors that a response with `status` from `url` makes obsolete. */
function clearRequestErrors(status, url) {
  networkErrorToast?.remove();
  if (status < 400) failureToastsByUrl.get(url)?.remove();
}

function showRequestError(status, detail, url) {
  if (status === 401 && signedOutDialog) {
    if (!signedOutDialog.open) signedOutDialog.showModal();
  } else if (status === 0) {
    networkErrorToast = showToast(NETWORK_ERROR_MESSAGE, "error");
  } else {
    failureToastsByUrl.set(url, showToast(detail ?? `The server answered with error ${status}. Try again in a moment.`, "error"));
  }
}

/** Calls `fetch` with the CSRF token; `json` is a body to POST. On failure, displays the error and resolves to null. */
export async function sendRequest(url, { json, headers, ...options } = {}) {
  const body = json === undefined ? options.body : JSON.stringify(json);
  const contentTypeHeader = json === undefined ? {} : { "Content-Type": "application/json" };
  try {
    const response = await fetch(url, {
      method: body === undefined ? "GET" : "POST",
      ...options,
      body,
      headers: { Accept: "application/json", "X-CSRFToken": csrfMeta.content, ...contentTypeHeader, ...headers },
    });
    clearRequestErrors(response.status, response.url);
    if (response.ok) return response;
    showRequestError(response.status, (await response.json().catch(() => ({}))).detail, response.url);
  } catch (error) {
    if (error.name !== "AbortError") showRequestError(0);
  }
  return null;
}

const pendingUserRequests = new Set();
const updateLoadingIndicator = () => document.body.toggleAttribute("data-loading", pendingUserRequests.size > 0);

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = csrfMeta?.content;
});

// The listeners are on the XHR, because the triggering element may be removed before the request ends.
document.addEventListener("htmx:beforeSend", ({ detail: { xhr, requestConfig } }) => {
  if (requestConfig.triggeringEvent?.isTrusted) pendingUserRequests.add(xhr);
  updateLoadingIndicator();
  xhr.addEventListener("loadend", () => pendingUserRequests.delete(xhr) && updateLoadingIndicator());
  xhr.addEventListener("error", () => showRequestError(0));
  xhr.addEventListener("timeout", () => showRequestError(0));
  xhr.addEventListener("load", () => {
    clearRequestErrors(xhr.status, xhr.responseURL);
    const hasErrorMessage = xhr.status === 422 || /^hx-trigger:.*"toast"/im.test(xhr.getAllResponseHeaders());
    if (xhr.status >= 400 && !hasErrorMessage) showRequestError(xhr.status, undefined, xhr.responseURL);
  });
});

// Prevents a double click from submitting a non-HTMX form twice.
delegateEvent("submit", "form[method=post]", (form, event) => {
  if (event.defaultPrevented || form.target) return;
  if (form.dataset.posting) return event.preventDefault();
  form.dataset.posting = "yes";
  setTimeout(() => delete form.dataset.posting, 1500);
});

initElements("form:has([aria-invalid])", (form) => form.querySelector("[aria-invalid]").focus());
