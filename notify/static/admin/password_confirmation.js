// Shows the password dialog that the server returned for an HTMX request, then repeats that request with the password.
document.addEventListener("htmx:afterRequest", ({ detail: { xhr, requestConfig } }) => {
  if (!xhr?.getResponseHeader("X-Password-Required")) return;
  const { elt: source, verb, path, formData } = requestConfig;
  document.getElementById("password-dialog")?.remove();
  document.body.insertAdjacentHTML("beforeend", xhr.responseText);
  const dialog = document.getElementById("password-dialog");
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("submit", ({ target }) => {
    const { name, value } = target.querySelector("[type=password]");
    formData.set(name, value);
    htmx.ajax(verb, path, { source, values: formData });
  });
  dialog.showModal();
});
