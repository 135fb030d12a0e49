// Signals when to refetch. Browsers allow six connections per host, so the iframes and tabs of one inbox
// elect a leader, which holds the only event stream and broadcasts its events to the others.
// The election does not use Web Locks, which are unavailable without third-party storage and over plain HTTP.
import * as host from "./host.js";
import { getTokenClaims, sendRequest, UnauthorizedError } from "./requests.js";

const MAX_POLL_INTERVAL_MS = 15_000;
const FIRST_EVENT_TIMEOUT_MS = 8_000; // a buffering proxy never forwards the first event
const IDLE_TIMEOUT_MS = 50_000;
const ELECTION_INTERVAL_MS = 5_000;
const FALLBACK_REFRESH_INTERVAL_MS = 60_000;
const MESSAGE = { INVALIDATE: "ring", LEADER_QUERY: "who", LEADER_PRESENT: "here", LEADER_LEFT: "gone" };
const electionRank = Math.random(); // of two leaders, the lower rank remains

let refreshCallback;
let inboxKey; // the recipient and the tenant, because a stream does not signal other tenants' events
let channel;
let leaderController; // set while this iframe is the leader; aborted to resign
let electionTimer;
let authFailureCount = 0;
let backoffUntil = 0; // prevents a tab whose user has signed out from requesting tokens continuously

const broadcastMessage = (messageType) => channel?.postMessage({ kind: messageType, from: electionRank });
const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/** Makes every iframe of this recipient refetch, including this one. */
export function invalidateInbox() {
  broadcastMessage(MESSAGE.INVALIDATE);
  return refreshCallback();
}

/** Reads the event stream until it ends or `leaderSignal` aborts. Resolves to whether any data was received. */
async function readStream(leaderSignal) {
  const streamController = new AbortController();
  leaderSignal.addEventListener("abort", () => streamController.abort(), { signal: streamController.signal });
  let timeoutTimer = setTimeout(() => streamController.abort(), FIRST_EVENT_TIMEOUT_MS);
  let hasStreamed = false;
  try {
    const response = await sendRequest("stream", { signal: streamController.signal });
    if (response.status !== 200) return false;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let buffer = "", chunk; !(chunk = await reader.read()).done; ) {
      [hasStreamed, authFailureCount] = [true, 0];
      clearTimeout(timeoutTimer);
      timeoutTimer = setTimeout(() => streamController.abort(), IDLE_TIMEOUT_MS);
      const events = (buffer + chunk.value).split("\n\n");
      buffer = events.pop();
      // "hello" also invalidates, which fetches any changes made while no stream was open.
      if (events.some((event) => event.startsWith("event:"))) invalidateInbox();
    }
  } catch (error) {
    if (error instanceof UnauthorizedError) throw error;
  } finally {
    clearTimeout(timeoutTimer);
    streamController.abort();
  }
  return hasStreamed;
}

async function runLeaderLoop() {
  const { signal } = (leaderController = new AbortController());
  broadcastMessage(MESSAGE.LEADER_PRESENT);
  for (let failureCount = 0; !signal.aborted; ) {
    try {
      // Without a channel every tab would hold a connection, so none opens the stream.
      failureCount = channel && (await readStream(signal)) ? 0 : failureCount + 1;
    } catch {
      backoffUntil = Date.now() + Math.min(FALLBACK_REFRESH_INTERVAL_MS, 1_000 * 2 ** authFailureCount++);
      if (!signal.aborted) resignLeadership(); // another iframe's token may still be valid
      return refreshCallback();
    }
    // When streaming is unavailable, this loop polls.
    await sleep(Math.min(MAX_POLL_INTERVAL_MS, 300 * 4 ** failureCount) * (0.5 + Math.random() / 2));
    if (failureCount && !signal.aborted) invalidateInbox();
  }
}

function resignLeadership() {
  leaderController?.abort();
  leaderController = null;
}

function startElection() {
  if (leaderController || electionTimer || inboxKey === undefined || Date.now() < backoffUntil) return;
  broadcastMessage(MESSAGE.LEADER_QUERY);
  electionTimer = setTimeout(() => {
    electionTimer = null;
    runLeaderLoop();
  }, 200 + 200 * electionRank);
}

function cancelElection() {
  clearTimeout(electionTimer);
  electionTimer = null;
}

function handleBroadcast({ data: { kind: messageType, from: senderRank } }) {
  if (messageType === MESSAGE.INVALIDATE) refreshCallback();
  if (messageType === MESSAGE.LEADER_LEFT) startElection();
  if (messageType === MESSAGE.LEADER_PRESENT) cancelElection();
  if (messageType === MESSAGE.LEADER_PRESENT && senderRank < electionRank) resignLeadership();
  if (leaderController && (messageType === MESSAGE.LEADER_QUERY || messageType === MESSAGE.LEADER_PRESENT)) {
    broadcastMessage(MESSAGE.LEADER_PRESENT);
  }
}

function leaveChannel() {
  if (leaderController) broadcastMessage(MESSAGE.LEADER_LEFT);
  resignLeadership();
  cancelElection();
  channel?.close();
  channel = null;
}

/** Returns a channel whose messages the embed script forwards to the iframes of all of its site's tabs. */
function openRelayChannel(name) {
  const controller = new AbortController();
  host.onMessage("relay", (message) => message.name === name && handleBroadcast(message), { signal: controller.signal });
  return { postMessage: (data) => host.postToParent("relay", { name, data }), close: () => controller.abort() };
}

function joinChannel() {
  leaveChannel();
  const name = `notify ${document.getElementById("stage").dataset.base} ${inboxKey}`;
  try {
    channel = Object.assign(new BroadcastChannel(name), { onmessage: handleBroadcast });
  } catch {
    // Firefox refuses the channel in an iframe if third-party cookies are blocked.
    channel = host.options.hasRelay ? openRelayChannel(name) : null;
  }
  startElection();
}

/** Registers `onInvalidate` and joins the recipient's channel. Call it whenever the token may have changed. */
export function subscribeToUpdates(onInvalidate) {
  refreshCallback = onInvalidate;
  const { sub, tenant } = getTokenClaims();
  const newKey = JSON.stringify([String(sub), String(tenant ?? "")]);
  if (sub === undefined || newKey === inboxKey) return;
  [inboxKey, backoffUntil] = [newKey, 0];
  joinChannel();
}

const runIfSubscribed = (callback) => (event) => inboxKey !== undefined && callback(event);
// Also runs without a token, because the host site's first token request may have failed.
const runIfVisible = (callback) => () => refreshCallback && !document.hidden && callback();
setInterval(runIfVisible(startElection), ELECTION_INTERVAL_MS);
setInterval(runIfVisible(() => refreshCallback()), FALLBACK_REFRESH_INTERVAL_MS);
document.addEventListener("visibilitychange", runIfVisible(() => Promise.all([startElection(), refreshCallback()])));
document.addEventListener("freeze", leaveChannel);
document.addEventListener("resume", runIfSubscribed(joinChannel));
addEventListener("pagehide", leaveChannel);
addEventListener("pageshow", runIfSubscribed(({ persisted }) => persisted && joinChannel()));
addEventListener("online", runIfSubscribed(() => leaderController && joinChannel()));
