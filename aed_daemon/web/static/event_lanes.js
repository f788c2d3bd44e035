// The events above the spectrogram. Events that overlap in time are in separate lanes.

import { getLabelColor, isSuppressed, listLabels } from "./format.js";

const MIN_LANE_COUNT = 4;
const RETENTION_S = 20;
const BAR_HEIGHT = 3;
const GRAPHEME_SEGMENTER = new Intl.Segmenter();

// An open event has no offset yet.
const getOffset = (event) => event.offset ?? Infinity;

export class EventLanes {
  #eventsById = new Map(); // each with its `lane`

  get events() {
    return [...this.#eventsById.values()];
  }

  // An event keeps its lane while it can, so nothing jumps when another event ends or expires.
  addEvents(events, streamTimeS) {
    for (const event of events) {
      const previous = this.#eventsById.get(event.id);
      const isOverlapping = (other) =>
        other !== previous && other.onset < getOffset(event) && event.onset < getOffset(other);
      const usedLanes = new Set(this.events.filter(isOverlapping).map((other) => other.lane));
      let lane = previous && !usedLanes.has(previous.lane) ? previous.lane : 0;
      while (usedLanes.has(lane)) lane++;
      this.#eventsById.set(event.id, { ...event, lane });
    }
    for (const event of this.events) {
      if (getOffset(event) < streamTimeS - RETENTION_S) this.#eventsById.delete(event.id);
    }
  }

  // Fills y from 0 to `height`, with lane 0 at the bottom. `getX` maps stream time to pixels.
  drawEvents(context, getX, { left: minX, right: maxX, height }) {
    const events = this.events.filter((event) => getX(getOffset(event)) > minX);
    const laneHeight = height / Math.max(MIN_LANE_COUNT, ...events.map((event) => event.lane + 1));
    Object.assign(context, { font: `600 ${Math.min(12, laneHeight - 4)}px system-ui, sans-serif`, textAlign: "left" });
    for (const event of events) {
      const [left, right] = [Math.max(getX(event.onset), minX), Math.min(getX(getOffset(event)), maxX)];
      const barY = height - event.lane * laneHeight - BAR_HEIGHT - 1;
      const laterEvents = events.filter((other) => other.lane === event.lane && other.onset > event.onset);
      const maxTextWidth = Math.min(...laterEvents.map((other) => getX(other.onset))) - left - 4;
      context.globalAlpha = isSuppressed(event) ? 0.4 : 1;
      context.fillStyle = getLabelColor(event.label);
      context.fillRect(left, barY, Math.max(right - left, 2), BAR_HEIGHT);
      context.fillText(truncateText(context, listLabels(event).join(" + "), maxTextWidth), left, barY - 7);
    }
    context.globalAlpha = 1;
  }
}

// Cuts between graphemes, so emoji sequences and combining marks stay whole.
function truncateText(context, text, maxWidth) {
  if (context.measureText(text).width <= maxWidth) return text;
  const prefixes = Array.from(GRAPHEME_SEGMENTER.segment(text), ({ index }) => `${text.slice(0, index)}…`);
  return prefixes.slice(1).findLast((prefix) => context.measureText(prefix).width <= maxWidth) ?? "";
}
