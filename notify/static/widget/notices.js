// The bell's dropdown panel and the notifications page.
import * as host from "./host.js";
import { invalidateInbox, subscribeToUpdates } from "./live_updates.js";
import { coalesceCalls, sendRequest } from "./requests.js";
import { getById, loadView, reportHeight, view } from "./view.js";

const widgetType = document.body.className;
const MARK_READ_TIMEOUT_MS = 900; // Safari's user activation expires one second after the click
const DOUBLE_CLICK_MS = 500;
const DOUBLE_CLICK_DISTANCE_PX = 16;
const SECONDS_PER_UNIT = [["day", 86_400], ["hour", 3_600], ["minute", 60]];

const INITIAL_PAGE_STATE = { unread: "", archived: "", section: "", cursors: [] };
const SNOOZE_HOUR = 8; // when "tomorrow" starts, in the browser's time zone

let pageState = INITIAL_PAGE_STATE; // the filters, and the stack of cursors up to the current page
let isOpen = widgetType === "inbox";
let isNewPageView = widgetType === "inbox"; // whether the next render counts as opening the page
let idsToMarkRead = []; // unread when the page was opened; marked as read once the page is visible
let isInViewport = false;
let lastActionClick;
let undoState; // the last archived or snoozed notice
let optionsRowId;
const highlightedIds = new Set();
const expandedIds = new Set();

const getNoticeRows = () => [...view.querySelectorAll(".notice")];

function renderTimes(locale) {
  const relativeFormat = new Intl.RelativeTimeFormat(locale, { numeric: "auto" });
  for (const time of view.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const ageSeconds = (Date.now() - date) / 1000;
    const [unit, unitSeconds] = SECONDS_PER_UNIT.find(([, duration]) => ageSeconds >= duration) ?? ["second", Infinity];
    time.title = date.toLocaleString(locale, { dateStyle: "long", timeStyle: "short" });
    time.textContent = time.matches(".future")
      ? date.toLocaleString(locale, { dateStyle: "medium", timeStyle: "short" })
      : ageSeconds > 7 * 86_400
      ? date.toLocaleDateString(locale, { dateStyle: "medium" })
      : relativeFormat.format(-Math.floor(ageSeconds / unitSeconds) || 0, unit);
  }
}

/** Applies the state that the server does not know: expanded messages, the open options and the undo bar. */
function renderLocalState() {
  for (const [index, row] of getNoticeRows().entries()) {
    row.classList.toggle("below-undo", index >= undoState?.index);
    const [message, expandButton, options] = [".message", ".expand", ".options"].map((selector) => row.querySelector(selector));
    const isExpanded = expandedIds.has(row.dataset.id);
    row.classList.toggle("expanded", isExpanded);
    if (message) Object.assign(expandButton, { ariaExpanded: isExpanded, hidden: !isExpanded && message.scrollHeight <= message.clientHeight });
    options.hidden = row.dataset.id !== optionsRowId;
    getById(`options-${row.dataset.id}`).ariaExpanded = !options.hidden;
  }
  for (const label of view.querySelectorAll("[data-undo]")) label.hidden = label.dataset.undo !== undoState?.change;
  if (getById("undo-bar")) getById("undo-bar").hidden = !undoState;
  reportHeight();
}

function setUndo(state) {
  undoState = state;
  renderLocalState();
}

function handleRendered() {
  renderLocalState();
  renderTimes(view.firstElementChild.dataset.locale);
  if (isNewPageView && !pageState.unread) {
    idsToMarkRead = getNoticeRows().filter((row) => row.matches(".unread")).map((row) => row.dataset.id);
    for (const id of idsToMarkRead) highlightedIds.add(id);
  }
  isNewPageView = false;
  for (const row of getNoticeRows()) row.classList.toggle("new", highlightedIds.has(row.dataset.id));
  if (widgetType === "panel" && host.getInboxUrl()) {
    Object.assign(getById("see-all"), { href: host.getInboxUrl(), hidden: false });
    getById("older")?.remove();
  }
  if (widgetType === "panel" && document.hasFocus() && document.activeElement === document.body) getById("title").focus();
  markDisplayedAsRead();
}

const reloadNotices = coalesceCalls(() => {
  const requestedState = pageState;
  const { cursors, ...filters } = pageState;
  const query = { ...filters, cursor: cursors.at(-1), tabs: host.options.tabs };
  return loadView(`api/${widgetType}`, query, handleRendered, () => requestedState === pageState);
});
const refreshIfOpen = () => isOpen && reloadNotices();

function setErrorVisible(hasFailed) {
  const errorElement = getById("failed");
  if (!errorElement) return;
  Object.assign(errorElement, { hidden: !hasFailed, textContent: hasFailed ? view.firstElementChild.dataset.failed : "" });
  reportHeight();
}

/** Resolves to the response, or to null if the request failed. */
async function sendMutation(path, requestOptions) {
  const response = await sendRequest(path, requestOptions).catch(() => null);
  await invalidateInbox(); // a failure can mean that the notice has changed
  setErrorVisible(!response);
  return response;
}

const markRead = (json) => sendMutation("api/read", { method: "POST", json });

function markDisplayedAsRead() {
  if (idsToMarkRead.length && isInViewport && !document.hidden) markRead({ ids: idsToMarkRead.splice(0) });
}

async function navigateToPage(nextState) {
  const previousState = pageState;
  pageState = nextState;
  undoState = null;
  isNewPageView = widgetType === "inbox";
  if (await reloadNotices()) {
    scrollTo(0, 0);
    host.postToParent("paged");
  } else if (pageState === nextState) {
    [pageState, isNewPageView] = [previousState, false];
    setErrorVisible(true);
  }
}

/** Moves keyboard focus to `row`, or to the title, because the activated control is about to be removed. */
const moveFocus = (row) => (row?.querySelector(".dismiss") ?? getById("title")).focus({ preventScroll: true });

function getSnoozeEnd(duration) {
  const date = new Date();
  if (duration === "hour") return new Date(Date.now() + 3_600_000);
  date.setDate(date.getDate() + (duration === "day" ? 1 : 7));
  date.setHours(SNOOZE_HOUR, 0, 0, 0);
  return date;
}

/** Sends a change that takes `row` out of the current list, and offers to undo it if `change` names it. */
async function removeRow(row, path, requestOptions, change) {
  moveFocus(row.nextElementSibling ?? row.previousElementSibling);
  optionsRowId = null;
  const index = getNoticeRows().indexOf(row);
  const undoPath = `api/notices/${row.dataset.id}/${row.matches(".unread") ? "unread" : "restore"}`;
  if ((await sendMutation(`api/notices/${row.dataset.id}${path}`, requestOptions)) && change) {
    setUndo({ change, undoPath, index });
    host.announceStatus(view.querySelector(`[data-undo="${change}"]`)?.textContent);
  }
}

const ACTION_HANDLERS = {
  filter: ({ value }) => navigateToPage({ ...pageState, unread: value, archived: "", cursors: [] }),
  toggleArchive: () => navigateToPage({ ...pageState, unread: "", archived: pageState.archived ? "" : "true", cursors: [] }),
  selectTab: ({ value }) => navigateToPage({ ...pageState, section: value, cursors: [] }),
  older: ({ value }) => navigateToPage({ ...pageState, cursors: [...pageState.cursors, value] }),
  newer: () => navigateToPage({ ...pageState, cursors: pageState.cursors.slice(0, -1) }),
  // On the first page, notices newer than the top row have not been displayed, so they stay unread.
  readAll: () => markRead(pageState.cursors.length || !getNoticeRows().length ? { all: true } : { up_to: getNoticeRows()[0].dataset.id }),
  read(button, row) {
    moveFocus(pageState.unread ? row.nextElementSibling : row);
    markRead({ ids: [row.dataset.id] });
  },
  archive: (button, row) => removeRow(row, "", { method: "DELETE" }, "archive"),
  restore: (button, row) => removeRow(row, "/restore", { method: "POST" }),
  snooze: ({ value }, row) => removeRow(row, "/snooze", { method: "POST", json: { until: getSnoozeEnd(value) } }, "snooze"),
  undo() {
    moveFocus();
    sendMutation(undoState.undoPath, { method: "POST" });
    setUndo(null);
  },
  markUnread(button, row) {
    moveFocus(row);
    optionsRowId = null;
    sendMutation(`api/notices/${row.dataset.id}/unread`, { method: "POST" });
  },
  toggleOptions(button, row) {
    optionsRowId = optionsRowId === row.dataset.id ? null : row.dataset.id;
    renderLocalState();
  },
  toggleMessage(button, { dataset: { id } }) {
    if (!expandedIds.delete(id)) expandedIds.add(id);
    renderLocalState();
  },
  async choose({ value: action }, row) {
    const { id: noticeId, type, itemId = null } = row.dataset;
    moveFocus(row);
    const response = await sendMutation(`api/notices/${noticeId}/actions/${action}`, { method: "POST" });
    if (response && (await response.json()).recorded) host.postToParent("action", { detail: { action, noticeId, type, itemId } });
  },
};

/** Returns whether `event` repeats a click on an action, after which another control may be under the pointer. */
function isRepeatedClick({ detail: clickCount, timeStamp, screenX, screenY }) {
  if (!clickCount || !lastActionClick?.detail) return false; // the keyboard's click count is 0
  const distance = Math.hypot(screenX - lastActionClick.screenX, screenY - lastActionClick.screenY);
  // Some touch browsers report a click count of 1 for both taps.
  return distance < DOUBLE_CLICK_DISTANCE_PX && (clickCount > 1 || timeStamp - lastActionClick.timeStamp < DOUBLE_CLICK_MS);
}

async function handleClick(event) {
  if (isRepeatedClick(event)) return event.preventDefault();
  const control = event.target.closest("button, a");
  const row = event.target.closest(".notice");
  lastActionClick = control?.dataset.do && !control.dataset.do.startsWith("toggle") ? event : null;
  if (control?.dataset.do) return event.button || ACTION_HANDLERS[control.dataset.do](control, row);
  if (event.button > 1) return;
  const markReadRequest = row?.matches(".unread") && !control?.matches(".actor") && markRead({ ids: [row.dataset.id] });
  if (!control?.href || !host.isPlainClick(event)) return;
  event.preventDefault();
  // Waits briefly for the request, so that the next page loads with the correct unread count.
  await Promise.race([markReadRequest, new Promise((resolve) => setTimeout(resolve, MARK_READ_TIMEOUT_MS))]);
  host.openLink(control.href);
}

view.addEventListener("click", handleClick);
view.addEventListener("auxclick", handleClick);
getById("retry").addEventListener("click", refreshIfOpen);
document.addEventListener("visibilitychange", markDisplayedAsRead);
new IntersectionObserver((entries) => {
  isInViewport = entries.at(-1).isIntersecting;
  markDisplayedAsRead();
}).observe(view);

if (widgetType === "panel") {
  addEventListener("keydown", ({ key }) => key === "Escape" && host.postToParent("close"));
  addEventListener("blur", () => host.postToParent("blur"));
  addEventListener("focus", () => document.activeElement === document.body && getById("title")?.focus());
  host.onMessage("panel", (message) => {
    isOpen = message.open;
    pageState = INITIAL_PAGE_STATE;
    setUndo(null);
    if (isOpen) getById("title")?.focus();
    if (isOpen) scrollTo(0, 0);
    refreshIfOpen();
  });
}

host.onOptions(() => {
  subscribeToUpdates(refreshIfOpen);
  refreshIfOpen();
});
