// The event list. The daemon supplies the order, newest first; the page never sorts by time.

import { sendCommand } from "./api.js";
import { bindAction, createElement, getElement, renderList, setDisabledReason, setText, showText } from "./dom.js";
import { createEventRow, updateEventRow } from "./event_row.js";
import { formatCount, formatSentence, listLabels } from "./format.js";

const PAGE_SIZE = 30;
const RETRY_INTERVAL_MS = 5000;
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });
const TOUCH_SCREEN = matchMedia("(any-pointer: coarse)");

const list = getElement("events");
const pendingKeys = new Set(); // of matching events that are not listed yet
const trackOffsets = new Map(); // by key, of the steady sounds that have stopped
let listedEvents = [];
let latestUpdates;
let hourStart = null; // the Unix time of the overview's selected hour
let requestCount = 0;
let isLoading = false;
let hasFailed = false;
let nextReloadMs = 0; // for the first load, and after a failure

const getEventKey = (event) => `${event.run} ${event.seq}`;
const getFilter = () => ({
  label: getElement("label-filter").value || null,
  since: hourStart,
  until: hourStart ? hourStart + 3600 : Date.parse(getElement("time-filter").value) / 1000 || null,
});

// Rows must not move while the user may be aiming at one. A finger gives no signal before it
// lands, so on a touch screen that is whenever a row is visible.
function isListFrozen() {
  if (!listedEvents.length) return false;
  const { top, bottom } = list.getBoundingClientRect();
  return (
    listedEvents.length > PAGE_SIZE ||
    getElement("correction").open ||
    list.querySelector(":focus-visible, .playing") !== null ||
    (TOUCH_SCREEN.matches ? top < innerHeight && bottom > 0 : list.matches(":hover"))
  );
}

export function updateEventList(updates) {
  latestUpdates = updates;
  const { label, until } = getFilter();
  const listedKeys = new Set(listedEvents.map(getEventKey));
  for (const event of updates.events) {
    const key = getEventKey(event);
    const isMatch = (!label || listLabels(event).includes(label)) && (!until || event.time < until);
    if (event.track_offset !== undefined) trackOffsets.set(key, event.track_offset);
    else if (isMatch && !listedKeys.has(key)) pendingKeys.add(key);
  }
  getElement("overview").hidden = getElement("time-filter").parentElement.hidden = Boolean(updates.replay);
  const isOutdated = (pendingKeys.size > 0 && !hasFailed) || performance.now() > nextReloadMs;
  if (isOutdated && !isLoading && !isListFrozen()) loadEvents({ isAutomatic: true });
  renderEvents();
}

// The rows of the previous filter go at once, so that no slow or failed request leaves them.
function applyFilter() {
  listedEvents = [];
  pendingKeys.clear();
  showText(getElement("no-events"), "Loading…");
  getElement("show-earlier").hidden = getElement("history-error").hidden = true;
  renderEvents();
  loadEvents();
}

// Lists the events behind a cell of the overview.
export function showHour(label, start, title) {
  addLabelOptions([label]);
  getElement("label-filter").value = label;
  getElement("time-filter").value = "";
  selectHour(start, title);
}

function selectHour(start, title) {
  hourStart = start;
  showText(getElement("hour-filter"), start && `Only ${title}: show all hours`);
  applyFilter();
}

export function addLabelOptions(labels) {
  const select = getElement("label-filter");
  const existingLabels = new Set(Array.from(select.options, (option) => option.value));
  for (const label of new Set(labels)) if (!existingLabels.has(label)) select.add(new Option(label, label));
}

// Lists the newest events, or appends those that precede the event `before`.
async function loadEvents({ before, isAutomatic } = {}) {
  const requestNumber = ++requestCount;
  const coveredKeys = before ? [] : [...pendingKeys];
  const cursor = before && [before.run, before.seq, before.time];
  isLoading = true;
  const reply = await sendCommand("history", { ...getFilter(), before: cursor, count: PAGE_SIZE }).catch(
    (error) => ({ error: error.message }),
  );
  if (requestNumber !== requestCount) return;
  isLoading = false;
  if (isAutomatic && isListFrozen()) return;
  nextReloadMs = reply.error ? performance.now() + RETRY_INTERVAL_MS : Infinity;
  showText(getElement("history-error"), reply.error && `Events may be missing. ${formatSentence(reply.error)}`);
  getElement("no-events").hidden = true;
  hasFailed = !reply.events;
  if (hasFailed) return;
  for (const key of coveredKeys) pendingKeys.delete(key);
  listedEvents = before ? [...listedEvents, ...reply.events] : reply.events;
  for (const event of listedEvents) pendingKeys.delete(getEventKey(event));
  const emptyText = Object.values(getFilter()).some(Boolean) ? "No matching events." : "No events yet.";
  showText(getElement("no-events"), !listedEvents.length && !reply.error && emptyText);
  getElement("show-earlier").hidden = !reply.has_more;
  addLabelOptions([...reply.labels, ...reply.events.flatMap(listLabels)]);
  renderEvents();
}

function renderEvents() {
  const getHeading = (event) => event.file ?? DATE_FORMAT.format(1000 * event.time);
  const items = listedEvents.flatMap((event, index) => {
    const [key, heading] = [getEventKey(event), getHeading(event)];
    const hasSameHeading = index > 0 && heading === getHeading(listedEvents[index - 1]);
    return hasSameHeading ? [{ key, event }] : [{ key: `heading ${key}`, heading }, { key, event }];
  });
  renderList(list, items, {
    getKey: ({ key }) => key,
    createItem: ({ event, heading }) => (event ? createEventRow(event) : createElement("li", "heading", heading)),
    updateItem(row, { key, event }) {
      if (event) updateEventRow(row, { track_offset: trackOffsets.get(key), ...event }, latestUpdates);
    },
  });
  const newCount = isListFrozen() ? pendingKeys.size : 0;
  const idleText = hasFailed ? "Not up to date" : "Up to date";
  setText(getElement("show-new"), newCount ? `Show ${formatCount(newCount, "new event")}` : idleText);
  setDisabledReason(getElement("show-new"), !newCount && "no new event is waiting to be listed");
}

getElement("label-filter").onchange = applyFilter;
getElement("time-filter").onchange = getElement("hour-filter").onclick = () => selectHour(null);
bindAction(getElement("show-new"), () => loadEvents());
bindAction(getElement("show-earlier"), () => loadEvents({ before: listedEvents.at(-1) }));
