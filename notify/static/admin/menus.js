// Dropdown menus, in-page tabs and the mobile sidebar.
import { delegateEvent, initElements } from "./dom.js";

const MENU_GAP_PX = 4;
const getOpenMenus = () => document.querySelectorAll("details.menu[open]");

// The list has `position: fixed`, so a scrolling table cannot clip it.
function positionMenu(menu) {
  const list = menu.querySelector(".menu-list");
  const buttonRect = menu.querySelector("summary").getBoundingClientRect();
  const fitsBelow = buttonRect.bottom + MENU_GAP_PX + list.offsetHeight <= innerHeight;
  list.style.top = `${Math.max(MENU_GAP_PX, fitsBelow ? buttonRect.bottom + MENU_GAP_PX : buttonRect.top - MENU_GAP_PX - list.offsetHeight)}px`;
  list.style.left = `${Math.max(MENU_GAP_PX, buttonRect.right - list.offsetWidth)}px`;
}

function getAdjacentItem(items, offset) {
  const focusedIndex = items.indexOf(document.activeElement);
  return items.at(focusedIndex < 0 ? Math.min(offset, 0) : (focusedIndex + offset) % items.length);
}

delegateEvent("click", "details.menu > summary", ({ parentNode: menu }, event) => {
  event.preventDefault();
  menu.open = !menu.open;
  if (menu.open) positionMenu(menu);
});
for (const type of ["scroll", "resize"]) addEventListener(type, () => getOpenMenus().forEach(positionMenu), true);

for (const type of ["click", "focusin"]) {
  document.addEventListener(type, ({ target }) => {
    const clickedItem = type === "click" && target.closest?.(".menu-item");
    for (const menu of getOpenMenus()) menu.open = menu.contains(target) && !clickedItem;
  });
}

delegateEvent("keydown", "details.menu[open]", (menu, event) => {
  const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!offset && event.key !== "Escape") return;
  event.preventDefault();
  if (offset) return getAdjacentItem([...menu.querySelectorAll(".menu-item")], offset)?.focus();
  menu.open = false;
  menu.querySelector("summary").focus();
});

delegateEvent("click", ".tab-bar > [role=tab]", (selectedTab) => {
  for (const tab of selectedTab.parentNode.children) {
    tab.setAttribute("aria-selected", tab === selectedTab);
    tab.tabIndex = tab === selectedTab ? 0 : -1;
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== selectedTab;
  }
});

delegateEvent("keydown", ".tab-bar[role=tablist]", (tabBar, event) => {
  const offset = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (!offset) return;
  const tab = getAdjacentItem([...tabBar.children], offset);
  tab.focus();
  tab.click();
});

initElements("[data-sidebar-toggle]", (toggleButton) => {
  const sidebar = document.getElementById("sidebar");
  const setSidebarVisible = (isVisible) => {
    if (isVisible === sidebar.hasAttribute("data-shown")) return;
    sidebar.toggleAttribute("data-shown", isVisible);
    toggleButton.setAttribute("aria-expanded", isVisible);
    (isVisible ? sidebar.querySelector("a") : toggleButton).focus();
  };
  document.addEventListener("click", ({ target }) => sidebar.contains(target) || setSidebarVisible(toggleButton.contains(target)));
  document.addEventListener("keydown", ({ key }) => key === "Escape" && setSidebarVisible(false));
});
