// Image upload, and the media library picker of image fields.
import { delegateEvent, initElements } from "./dom.js";
import { updateImagePreview } from "./image_preview.js";
import { sendRequest } from "./requests.js";
import { showToast } from "./toasts.js";

let pickerButton;

function setImageValue(button, value) {
  const input = button.closest("[data-image-field]").querySelector("input");
  input.value = value;
  for (const type of ["change", "input"]) input.dispatchEvent(new Event(type, { bubbles: true }));
}

function selectImage({ name }) {
  document.getElementById("image-picker").close();
  setImageValue(pickerButton, `media:${name}`);
}

delegateEvent("click", "[data-clear-image]", (button) => {
  setImageValue(button, "");
  button.closest("[data-image-field]").querySelector(".tag-text, input:not([type=hidden])").focus();
});

delegateEvent("click", "[data-pick-image]", async (button) => {
  const response = await sendRequest(button.dataset.pickImage);
  if (!response) return;
  const markup = await response.text();
  pickerButton = button;
  document.getElementById("image-picker")?.remove();
  document.body.insertAdjacentHTML("beforeend", markup);
  const dialog = document.getElementById("image-picker");
  htmx.process(dialog);
  dialog.showModal();
});

delegateEvent("click", "[data-image]", ({ dataset }) => selectImage({ name: dataset.image }));

initElements("[data-image-field]", updateImagePreview);
for (const type of ["change", "focusout"]) delegateEvent(type, "[data-image-field]", updateImagePreview);

delegateEvent("change", "[data-upload]", async (input) => {
  const uploadedImages = [];
  input.parentNode.setAttribute("aria-busy", "true");
  for (const file of input.files) {
    const body = new FormData();
    body.append("file", file);
    const response = await sendRequest(input.dataset.upload, { body });
    if (response) uploadedImages.push(await response.json());
  }
  input.parentNode.removeAttribute("aria-busy");
  input.value = "";
  if (!uploadedImages.length) return;
  if (input.closest("dialog")) return selectImage(uploadedImages[0]);
  showToast(uploadedImages.length > 1 ? `${uploadedImages.length} images are uploaded.` : "The image is uploaded.");
  htmx.ajax("GET", location.pathname, { target: "#media-list", select: "#media-list", swap: "outerHTML" });
});
