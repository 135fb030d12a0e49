import { sendRequest } from "./requests.js";

const titlePromisesByName = new Map();

/** Returns the file name of the library image `name`, or null if it was deleted. */
function fetchImageTitle(urlTemplate, name) {
  if (!titlePromisesByName.has(name)) {
    const responsePromise = sendRequest(urlTemplate.replace("NAME", name));
    titlePromisesByName.set(name, responsePromise.then(async (response) => (response ? (await response.json()).title : name)));
  }
  return titlePromisesByName.get(name);
}

/** For a library image, replaces the input of `field` with the file's name. */
async function updateImageTitle(field) {
  const input = field.querySelector("input");
  const label = field.querySelector(".image-name");
  const name = input.value.match(/^media:([\w.-]+)$/)?.[1];
  if (!label) return;
  field.toggleAttribute("data-library-image", Boolean(name));
  if (!name) return;
  const title = await fetchImageTitle(label.dataset.titleUrl, name);
  if (input.value === `media:${name}`) label.firstElementChild.textContent = title ?? "This image was deleted";
}

/** Sets the thumbnail and name of the image field `field` from its input value. A Liquid tag has no thumbnail. */
export function updateImagePreview(field) {
  const thumbnail = field.querySelector(":scope > img");
  const { value } = field.querySelector("input");
  if (/^(media:|https?:\/\/)[^\s{]+$/.test(value)) thumbnail.src = value.replace(/^media:/, thumbnail.dataset.library);
  else thumbnail.removeAttribute("src");
  updateImageTitle(field);
}
