// One row of the event list.

import { openCorrectionDialog } from "./correction_dialog.js";
import { createBar, createButton, createElement, createLabelList, setDisabledReason, setText } from "./dom.js";
import { formatDirection, formatInteger, formatPosition, getLabelColor, isSuppressed, listLabels, quoteName } from "./format.js";
import { createPlayButton } from "./playback.js";

const SCORE_COUNT = 3;
// A lower probability would read 0%.
const MIN_PROBABILITY = 0.005;
const END_REASONS = {
  background: "steady, became background",
  continued: "continues",
  ignored: "ignored",
  muted: "muted",
  gap: "cut by a gap",
  shutdown: "cut by a shutdown",
};
const CUT_REASONS = { muted: "was muted", gap: "a gap has cut" };

// The classes of the active examples, by the `example_key` of their events.
let classesByExampleKey = new Map();

export function setStoredExamples(classes) {
  const getExampleKey = ({ file }) => file.split("/").at(-1).replace(/\+*\.wav$/, "");
  classesByExampleKey = new Map(classes.flatMap(({ name, files }) => files.map((entry) => [getExampleKey(entry), name])));
}

// A steady sound outlasts its event. Its track is active until the event gets a `track_offset`.
export function findSteadyTrack(event, updates) {
  const isSteady = event.end_reason === "background" && event.track_offset === undefined && event.run === updates.run;
  return isSteady && updates.tracks.find((track) => track.track_id === event.track_id);
}

// An event of a replay has a `file`, and shows its position there instead of the time of day.
export function createEventRow(event) {
  const { id, run, file, onset } = event;
  const direction = formatDirection(event);
  const details = [
    direction && `from ${direction}`,
    event.level_db_spl != null && `${formatInteger(event.level_db_spl)} dB SPL`,
    `SNR ${formatInteger(event.snr_db)} dB`,
    event.track_id != null && `track ${event.track_id}`,
    END_REASONS[event.end_reason],
    ...Object.keys(event.tags ?? {}),
  ];
  const summary = createElement(
    "div",
    "summary",
    createLabelList("strong", event),
    event.unknown_reason && createElement("p", "unknown-reason", event.unknown_reason),
    createElement("p", "details", createElement("span", "duration"), ["", ...details.filter(Boolean)].join(" · ")),
    createElement("p", "details example-note"),
  );
  const correctLabel = () => openCorrectionDialog(event);
  const buttons = file
    ? [createPlayButton("clip", { run, id }, { isLive: false })]
    : [createPlayButton("clip", { run, id }), createButton("", "Correct", correctLabel)];
  return createElement(
    "li",
    isSuppressed(event) ? "event suppressed" : "event",
    createElement("time", "", file ? formatPosition(onset) : new Date(1000 * event.time).toTimeString().slice(0, 8)),
    summary,
    createElement("div", "scores", ...selectProbabilities(event).map(createScore)),
    createElement("div", "actions", ...buttons),
  );
}

// Renders what changes after the row is created.
export function updateEventRow(row, event, updates) {
  const className = classesByExampleKey.get(event.example_key);
  setText(row.querySelector(".example-note"), className ? `saved as an example of ${quoteName(className)}` : "");
  setText(row.querySelector(".duration"), formatDuration(event, updates));
  const [playButton, correctButton] = row.querySelectorAll("button");
  const expiryReason = !event.file && explainExpiredAudio(event, updates);
  const suppressionReason = isSuppressed(event) && `${event.end_reason} events are not played`;
  setDisabledReason(playButton, suppressionReason || (event.end_reason !== "gap" && expiryReason));
  const cutReason = CUT_REASONS[event.end_reason];
  if (correctButton) setDisabledReason(correctButton, cutReason ? `an event that ${cutReason} cannot be an example` : expiryReason);
}

// Returns false while a live daemon has the event's audio.
function explainExpiredAudio({ run, id, has_clip: hasClip }, updates) {
  if (hasClip) return false;
  if (run !== updates.run) return "the daemon keeps no audio from before its restart, except the labels in [clips]";
  const isCached = updates.enrollment?.cached_event_ids.includes(id);
  return !isCached && "the daemon keeps the audio of its most recent events only, and has none of this one";
}

function formatDuration(event, updates) {
  const { onset, offset, track_offset: trackOffset } = event;
  if (event.end_reason !== "background") return `${(offset - onset).toFixed(2)} s`;
  if (trackOffset !== undefined) return `about ${Math.round(trackOffset - onset)} s`;
  const track = findSteadyTrack(event, updates);
  return track ? `${Math.floor(Math.max(track.stream_time, offset) - onset)} s so far` : `over ${Math.floor(offset - onset)} s`;
}

// Returns [label, probability] pairs, the published labels first. `scores` assume that the sound is
// in set, so they are scaled to agree with `confidence` and with `unknown_reason`.
function selectProbabilities(event) {
  const labels = listLabels(event).filter((label) => label !== "unknown");
  const published = labels.map((label) => [label, label === event.label ? event.confidence : event.other_labels[label]]);
  const alternatives = Object.entries(event.scores)
    .map(([label, score]) => [label, score * (1 - (event.open_set_score ?? 0))])
    .filter(([label, probability]) => probability >= MIN_PROBABILITY && !labels.includes(label))
    .sort((a, b) => b[1] - a[1]);
  return [...published, ...alternatives].slice(0, Math.max(SCORE_COUNT, published.length));
}

function createScore([label, score]) {
  const percent = createElement("span", "", `${Math.round(100 * score)}%`);
  const element = createElement("div", "score", createElement("bdi", "", label), percent, createBar(score, getLabelColor(label)));
  element.title = label;
  return element;
}
