// The Teach card. All its state is the daemon's, so a reload or a second page loses nothing.

import { ApiError, sendCommand } from "./api.js";
import { bindAction, createBar, createElement, createLabel, getElement, setBarFraction, setText, showText } from "./dom.js";
import { addLabelOptions } from "./event_list.js";
import { setStoredExamples } from "./event_row.js";
import { formatCount, formatSentence } from "./format.js";
import { renderLesson } from "./lesson.js";
import { renderStoredExamples } from "./stored_examples.js";

// A lower cross-validated recall in any class is shown as a warning.
const MIN_GOOD_RECALL = 0.8;
const RETRY_INTERVAL_MS = 2000;

const card = getElement("teach");
let renderedRevision;
let renderedOutcome;
let nextRequestMs = 0;

export async function updateEnrollment(enrollment) {
  getElement("enrollment").hidden = !enrollment;
  getElement("no-enrollment").hidden = Boolean(enrollment);
  if (!enrollment || enrollment.revision === renderedRevision || performance.now() < nextRequestMs) return;
  nextRequestMs = Infinity;
  const status = await sendCommand("teach.status").catch((error) => {
    showText(getElement("enrollment-error"), error instanceof ApiError && formatSentence(error.message));
  });
  nextRequestMs = status ? 0 : performance.now() + RETRY_INTERVAL_MS;
  if (!status) return;
  renderedRevision = status.revision;
  const hadFocus = card.contains(document.activeElement);
  renderCard(status);
  // If the focused control is gone, keyboard navigation continues from this card.
  const hasFocus = card.contains(document.activeElement) && document.activeElement.checkVisibility();
  if (hadFocus && !hasFocus) card.focus({ preventScroll: true });
}

function renderCard(status) {
  const { lesson, working: job, outcome, classes } = status;
  const isIdle = !lesson && !job;
  getElement("enrollment-error").hidden = true;
  getElement("lesson-form").hidden = !isIdle;
  getElement("lesson-form-help").hidden = !isIdle || Boolean(outcome);
  getElement("untrained").hidden = !isIdle || !status.untrained;
  getElement("lesson").hidden = !lesson || Boolean(job);
  getElement("job").hidden = !job;
  getElement("outcome").hidden = !outcome;
  renderLesson(lesson, status.revision);
  setStoredExamples(status.examples);
  renderStoredExamples(status);
  if (job) {
    setText(getElement("job-stage"), `${job.stage}… Detection continues.`);
    setBarFraction(getElement("job-progress"), Math.max(job.share, 0.03));
  }
  if (outcome && JSON.stringify(outcome) !== renderedOutcome) {
    const [severity, title, ...parts] = describeOutcome(outcome);
    getElement("outcome").className = severity;
    getElement("outcome").replaceChildren(createElement("strong", "", title), ...parts);
    renderedOutcome = JSON.stringify(outcome);
  }
  getElement("model-classes").replaceChildren(...classes.map((name) => createLabel("span", name)));
  const names = new Set([...classes, ...status.examples.map(({ name }) => name)]);
  getElement("class-names").replaceChildren(...[...names].map((name) => new Option(name, name)));
  addLabelOptions(classes);
}

// Returns [severity, title, ...elements].
function describeOutcome(outcome) {
  const createParagraph = (text) => createElement("p", "", text);
  if (outcome.kind === "failed") {
    return ["bad", "Failed. The active model is unchanged.", createParagraph(formatSentence(outcome.cause))];
  }
  if (outcome.kind === "undone") {
    const changes = [
      outcome.set_aside && `Set aside ${formatCount(outcome.set_aside, "example")}.`,
      outcome.restored && `Restored ${formatCount(outcome.restored, "example")}.`,
    ];
    return ["", "Undone.", ...changes.filter(Boolean).map(createParagraph)];
  }
  const advice = outcome.advice.map(createParagraph);
  if (!outcome.classes.length) return ["", "The active model has no taught classes.", ...advice];
  const cells = outcome.classes.flatMap(({ name, right: correctCount, examples: exampleCount }) => [
    createLabel("span", name),
    createBar(correctCount / exampleCount),
    createElement("span", "", `${correctCount} of ${exampleCount}`),
  ]);
  return [
    outcome.classes.every(({ right, examples }) => right >= MIN_GOOD_RECALL * examples) ? "good" : "warn",
    `Trained in ${outcome.seconds} s. The new model is active.`,
    createElement("p", "secondary", "Correct in cross-validation:"),
    createElement("div", "result", ...cells),
    ...advice,
  ];
}

bindAction(getElement("lesson-form"), async () => {
  await sendCommand("teach.listen", { name: getElement("class-name").value });
  getElement("class-name").value = "";
});
bindAction(getElement("retrain"), () => sendCommand("teach.retrain"));
