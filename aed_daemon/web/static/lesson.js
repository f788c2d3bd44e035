// The open lesson: its captured examples, and empty slots for the remaining ones.

import { sendCommand } from "./api.js";
import { bindAction, createButton, createElement, getElement, getThemeColor, renderList, resetCanvas, setDisabledReason, setText } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { createPlayButton } from "./playback.js";

const ADDITIONAL_EXAMPLE_COUNT = 5;

// In order of capture. A dropped example keeps its slot, so that no other moves under the pointer.
const examplesById = new Map();
let lesson;
let renderedRevision;

const isDropped = (id) => lesson.dropped.some((example) => example.id === id);

export function renderLesson(newLesson, revision) {
  [lesson, renderedRevision] = [newLesson, revision];
  if (!lesson) return examplesById.clear();
  const { name, takes: examples, wanted: targetCount, fewest: minCount, listening: isCapturing } = lesson;
  const currentExamples = [...examples, ...lesson.dropped].sort((a, b) => a.id - b.id);
  for (const id of examplesById.keys()) if (!currentExamples.some((example) => example.id === id)) examplesById.delete(id);
  for (const example of currentExamples) examplesById.set(example.id, example);
  const canTrain = examples.length >= minCount;
  setText(getElement("lesson-name"), name);
  setText(getElement("lesson-help"), getHelpText(examples.length, targetCount, minCount, isCapturing));
  setText(getElement("train"), canTrain ? `Train on ${examples.length}` : "Train");
  setText(getElement("toggle-capture"), isCapturing ? "Pause" : "Capture more");
  setDisabledReason(getElement("train"), !canTrain && `training needs at least ${formatCount(minCount, "example")}`);
  getElement("lesson").classList.toggle("capturing", isCapturing);

  const emptySlots = Array.from({ length: targetCount - examples.length }, (_, index) => ({
    slotNumber: examples.length + index + 1,
  }));
  renderList(getElement("captured-examples"), [...examplesById.values(), ...emptySlots], {
    getKey: ({ id, slotNumber }) => id ?? `slot ${slotNumber}`,
    createItem: (item) => (item.slotNumber ? createElement("li", "empty", `${item.slotNumber}`) : createExampleTile(item)),
    updateItem(tile, { id }) {
      if (id === undefined) return;
      tile.classList.toggle("dropped", isDropped(id));
      setText(tile.lastChild, isDropped(id) ? "Keep" : "Drop");
    },
  });
  const canvases = getElement("captured-examples").querySelectorAll("canvas");
  [...examplesById.values()].forEach((example, index) => drawEnvelope(canvases[index], example.outline));
}

function getHelpText(count, targetCount, minCount, isCapturing) {
  if (isCapturing) return `Make the sound, a second apart: ${count} of ${targetCount}.`;
  if (count < minCount) return `Paused. Training needs at least ${formatCount(minCount, "example")}.`;
  return "Play the examples, drop the wrong ones, then train. Only the rest are stored.";
}

function createExampleTile({ id, length_s, snr_db, heard_as }) {
  const caption = `${length_s.toFixed(1)} s · ${formatInteger(snr_db)} dB`;
  const preview = createElement("div", "preview", createElement("canvas"), caption);
  preview.title = `Classified as ${heard_as}, SNR ${formatInteger(snr_db)} dB`;
  const dropButton = createButton("drop", "Drop", () => sendCommand(isDropped(id) ? "teach.keep" : "teach.drop", { id }));
  return createElement("li", "example", createPlayButton("teach.audio", { id }), preview, dropButton);
}

function drawEnvelope(canvas, percents) {
  const { context, width, height } = resetCanvas(canvas);
  const barWidth = width / percents.length;
  context.fillStyle = getThemeColor("accent");
  percents.forEach((percent, index) => {
    const barHeight = Math.max((height * percent) / 100, 1);
    context.fillRect(index * barWidth, (height - barHeight) / 2, barWidth, barHeight);
  });
}

bindAction(getElement("train"), () => sendCommand("teach.train"));
bindAction(getElement("toggle-capture"), () => {
  const { name, takes: examples, wanted: targetCount, listening: isCapturing } = lesson;
  if (isCapturing) return sendCommand("teach.pause");
  const count = examples.length < targetCount ? targetCount : examples.length + ADDITIONAL_EXAMPLE_COUNT;
  return sendCommand("teach.listen", { name, count });
});
bindAction(getElement("discard"), () => {
  const count = lesson.takes.length;
  const isConfirmed = !count || confirm(`Discard the ${formatCount(count, "example")} of this lesson?`);
  return isConfirmed && sendCommand("teach.cancel", { revision: renderedRevision });
});
