// Polls the daemon for updates, one request at a time, and passes them to the cards.

import { ApiError, sendCommand } from "./api.js";
import { drawCompass, listActiveSources, renderSourceList } from "./compass.js";
import { getElement, showText } from "./dom.js";
import { updateEnrollment } from "./enrollment.js";
import { updateEventList } from "./event_list.js";
import { findSteadyTrack } from "./event_row.js";
import "./overview.js";
import { renderState, renderStatus } from "./status.js";
import { Timeline } from "./timeline.js";

const POLL_INTERVAL_MS = 120;
const RETRY_INTERVAL_MS = 1000;
const FRAME_INTERVAL_MS = 33;
// A request that is pending for this long is reported, although it may still succeed.
const UNRESPONSIVE_AFTER_MS = 1500;

let cursor = {};
let timeline = new Timeline();
let activeSources = [];

// The event list and the Teach card make their own requests, which never delay this loop.
function applyUpdates(updates) {
  document.body.className = "";
  if (updates.run !== cursor.run) timeline = new Timeline();
  cursor = { run: updates.run, column: updates.columns.stop, event_count: updates.event_count };
  timeline.addColumns(updates.columns);
  const currentEvents = updates.events
    .filter((event) => event.run === updates.run)
    .map((event) => ({ ...event, offset: findSteadyTrack(event, updates) ? null : (event.track_offset ?? event.offset) }));
  timeline.lanes.addEvents([...currentEvents, ...updates.open_events], timeline.streamTimeS);
  activeSources = listActiveSources(updates.tracks, updates.open_events);
  renderSourceList(activeSources);
  showText(getElement("note"), updates.note);
  getElement("compass").hidden = !updates.has_geometry;
  getElement("no-geometry").hidden = updates.has_geometry;
  renderStatus(updates);
  updateEventList(updates);
  updateEnrollment(updates.enrollment);
}

function renderOffline(...state) {
  document.body.classList.add("offline");
  renderState(...state);
}

function renderRequestError(error) {
  if (error.isTimeout) renderUnresponsive();
  else if (!(error instanceof ApiError)) renderOffline("Not connected", "bad", "the daemon is unreachable", "retrying");
  else if (error.status === 401) renderOffline("Locked", "warn", error.message);
  else if (error.status === 503) renderOffline("Starting", "");
  else renderOffline("Error", "bad", error.message);
}

const renderUnresponsive = () => renderOffline("Not responding", "bad", "the daemon or the network has stopped");

async function pollUpdates() {
  if (document.hidden) return setTimeout(pollUpdates, POLL_INTERVAL_MS);
  const unresponsiveTimer = setTimeout(renderUnresponsive, UNRESPONSIVE_AFTER_MS);
  const updates = await sendCommand("updates", cursor).catch(renderRequestError);
  clearTimeout(unresponsiveTimer);
  setTimeout(pollUpdates, updates ? POLL_INTERVAL_MS : RETRY_INTERVAL_MS);
  if (updates) applyUpdates(updates);
}

function drawFrame() {
  setTimeout(() => requestAnimationFrame(drawFrame), FRAME_INTERVAL_MS);
  timeline.drawFrame();
  drawCompass(activeSources, timeline.lanes.events, timeline.streamTimeS);
}

pollUpdates();
drawFrame();
