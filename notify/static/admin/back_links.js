// A page's back link returns to a list with the filters and the page that this tab last showed.
import { initElements } from "./dom.js";

const buildStorageKey = (path) => `list-query:${path}`;

// The query is read on leaving, because filters change the URL without a page load.
addEventListener("pagehide", () => {
  if (document.querySelector("[data-filters]")) sessionStorage.setItem(buildStorageKey(location.pathname), location.search);
});

initElements("a.page-back", (link) => {
  link.search ||= sessionStorage.getItem(buildStorageKey(link.pathname)) ?? "";
});
