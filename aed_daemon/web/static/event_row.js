// One row of the event list.

import { openCorrectionDialog } from "./correction_dialog.js";
import { createBar, createButton, createElement, createLabel, setText } from "./dom.js";
import { formatDirection, formatInteger, formatPosition, getLabelColor, isSuppressed, quoteName } from "./format.js";
import { createPlayButton } from "./playback.js";

const SCORE_COUNT = 3;
const END_REASONS = {
  background: "became background",
  continued: "continues",
  ignored: "ignored",
  muted: "muted",
  gap: "cut by a gap",
  shutdown: "cut by a shutdown",
};

// An event of a replay has a `file`, and shows its position there instead of the time of day.
export function createEventRow(event) {
  const { id, run, file, onset, offset } = event;
  const direction = formatDirection(event);
  const details = [
    `${(offset - onset).toFixed(2)} s`,
    direction && `from ${direction}`,
    `SNR ${formatInteger(event.snr_db)} dB`,
    event.track_id != null && `track ${event.track_id}`,
    END_REASONS[event.end_reason],
    ...Object.keys(event.tags ?? {}),
  ];
  const correctionNote = createElement("p", "details");
  const summary = createElement(
    "div",
    "summary",
    createLabel("strong", event.label),
    event.unknown_reason && createElement("p", "unknown-reason", event.unknown_reason),
    createElement("p", "details", details.filter(Boolean).join(" · ")),
    correctionNote,
  );
  const correctLabel = () =>
    openCorrectionDialog(event, (name) => setText(correctionNote, `saved as an example of ${quoteName(name)}`));
  const buttons = file
    ? [createPlayButton("clip", { run, id }, { isLive: false })]
    : [createPlayButton("clip", { run, id }), createButton("", "Correct", correctLabel)];
  const topScores = Object.entries(event.scores).sort((a, b) => b[1] - a[1]).slice(0, SCORE_COUNT);
  return createElement(
    "li",
    isSuppressed(event) ? "event suppressed" : "event",
    createElement("time", "", file ? formatPosition(onset) : new Date(1000 * event.time).toTimeString().slice(0, 8)),
    summary,
    createElement("div", "scores", ...topScores.map(createScore)),
    createElement("div", "actions", ...buttons),
  );
}

function createScore([label, score]) {
  const percent = createElement("span", "", `${Math.round(100 * score)}%`);
  const element = createElement("div", "score", createElement("bdi", "", label), percent, createBar(score, getLabelColor(label)));
  element.title = label;
  return element;
}
