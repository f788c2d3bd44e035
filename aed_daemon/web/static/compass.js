// The directions of active tracks and recent events, seen from above with the front at the top.

import { createElement, createLabelList, getElement, getThemeColor, renderList, resetCanvas, setText } from "./dom.js";
import { formatSource, getLabelColor, isSuppressed, listLabels } from "./format.js";

const FADE_S = 20;
const AXIS_LABELS = [["front", 0], ["L", 90], ["back", 180], ["R", -90]];

// The active tracks, and the open events that belong to none of them.
export function listActiveSources(tracks, openEvents) {
  const isUntracked = (event) => event.label && !tracks.some((track) => track.track_id === event.track_id);
  return [...tracks, ...openEvents.filter(isUntracked)];
}

// A track is `unknown` with a confidence of 0 until its first classification.
const isUnclassified = (source) => source.label === "unknown" && source.confidence === 0;

export function renderSourceList(sources) {
  const createLabels = (source) =>
    isUnclassified(source) ? createElement("span", "secondary", "classifying…") : createLabelList("span", source);
  renderList(getElement("sources"), sources, {
    getKey: (source) => JSON.stringify([source.type, source.id ?? source.track_id, isUnclassified(source), listLabels(source)]),
    createItem: (source) => createElement("li", "", createLabels(source), createElement("small")),
    updateItem: (row, source) => setText(row.lastChild, formatSource(source)),
  });
}

export function drawCompass(sources, events, streamTimeS) {
  const { context, width, height } = resetCanvas(getElement("compass"));
  const radius = Math.min(width, height) / 2 - 16;
  if (radius <= 0) return;
  // Azimuth is counter-clockwise from the front.
  const getPoint = (azimuthDeg, distance) => {
    const angle = (azimuthDeg * Math.PI) / 180;
    return [width / 2 - distance * Math.sin(angle), height / 2 - distance * Math.cos(angle)];
  };
  const tracePath = (...points) => {
    context.beginPath();
    for (const point of points) context.lineTo(...point);
  };
  const drawRay = (azimuthDeg, length) => {
    tracePath(getPoint(0, 0), getPoint(azimuthDeg, length));
    context.stroke();
  };
  const drawDisc = (center, discRadius) => {
    context.beginPath();
    context.arc(...center, discRadius, 0, 2 * Math.PI);
    context.fill();
  };
  const hasAzimuth = (message) => message.azimuth_deg !== null;

  Object.assign(context, { lineWidth: 1, fillStyle: getThemeColor("inset"), strokeStyle: getThemeColor("border") });
  drawDisc(getPoint(0, 0), radius);
  context.stroke();
  for (let azimuthDeg = 0; azimuthDeg < 360; azimuthDeg += 45) drawRay(azimuthDeg, radius);
  Object.assign(context, { textAlign: "center", fillStyle: getThemeColor("secondary") });
  for (const [text, azimuthDeg] of AXIS_LABELS) context.fillText(text, ...getPoint(azimuthDeg, radius + 9));

  for (const event of events.filter((event) => hasAzimuth(event) && !isSuppressed(event))) {
    context.globalAlpha = Math.min(Math.max(1 - (streamTimeS - event.offset) / FADE_S, 0), 1);
    context.fillStyle = getLabelColor(event.label);
    drawDisc(getPoint(event.azimuth_deg, radius - 9), 4);
  }
  Object.assign(context, { globalAlpha: 1, lineWidth: 2.5 });
  for (const source of sources.filter(hasAzimuth)) {
    context.fillStyle = context.strokeStyle = getLabelColor(source.label);
    drawRay(source.azimuth_deg, radius - 9);
    drawDisc(getPoint(source.azimuth_deg, radius - 9), 7);
  }
  context.fillStyle = getThemeColor("text");
  tracePath(getPoint(0, 9), getPoint(140, 8), getPoint(180, 3), getPoint(-140, 8));
  context.fill();
}
