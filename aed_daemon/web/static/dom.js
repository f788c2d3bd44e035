// DOM construction. Strings only ever become text nodes.

import { formatSentence, getLabelColor, listLabels } from "./format.js";

const TOAST_DURATION_MS = 7000;
let toastTimer;

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

// Unchanged text is not rewritten, so selections survive and screen readers do not repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Like setText, and hides the element if there is no text.
export function showText(element, text) {
  element.hidden = !text;
  setText(element, text || "");
}

// Makes the children of `container` match `items`. An element is created once for each key and
// then stays in the document, so it keeps the keyboard focus and a click that is in progress.
export function renderList(container, items, { getKey, createItem, updateItem }) {
  const staleElements = new Map([...container.children].map((child) => [child.dataset.key, child]));
  const elements = items.map((item) => {
    const key = String(getKey(item));
    const element = staleElements.get(key) ?? createItem(item);
    staleElements.delete(key);
    element.dataset.key = key;
    updateItem?.(element, item);
    return element;
  });
  for (const element of staleElements.values()) element.remove();
  elements.forEach((element, index) => {
    if (container.children[index] !== element) container.insertBefore(element, container.children[index]);
  });
}

// A falsy `reason` enables the button. Otherwise its tooltip and a click on it show `reason`. The
// `disabled` attribute would swallow that click, and take the keyboard focus away.
export function setDisabledReason(button, reason) {
  const title = reason ? formatSentence(reason) : (button.ariaLabel ?? "");
  if (button.title !== title) button.title = title;
  button.ariaDisabled = Boolean(reason);
}

// Runs `action` on a click or a submission, one at a time, and shows its error.
export function bindAction(element, action) {
  let isRunning = false;
  element.addEventListener(element.tagName === "FORM" ? "submit" : "click", async (event) => {
    event.preventDefault();
    if (element.ariaDisabled === "true") return showToast(element.title);
    if (isRunning) return;
    isRunning = true;
    try {
      await action();
    } catch (error) {
      showToast(error.message, "bad");
    } finally {
      isRunning = false;
    }
  });
  return element;
}

// The second click of a double click would activate whichever button has replaced the first.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

export function createButton(className, text, action, description) {
  const button = createElement("button", className, text);
  if (description) button.title = button.ariaLabel = description;
  return bindAction(button, action);
}

export function setBarFraction(bar, fraction) {
  const clamped = Math.min(Math.max(fraction, 0), 1);
  bar.style.setProperty("--fraction", clamped);
  if (bar.role === "progressbar") bar.ariaValueNow = Math.round(100 * clamped);
}

export function createBar(fraction, color) {
  const bar = createElement("div", "bar");
  setBarFraction(bar, fraction);
  if (color) bar.style.setProperty("--color", color);
  return bar;
}

export function createLabel(tag, label) {
  const element = createElement(tag, "label", createElement("bdi", "", label));
  element.style.setProperty("--color", getLabelColor(label));
  return element;
}

// The message's label, followed by those of the further classes that sound within it.
export function createLabelList(tag, message) {
  const otherLabels = listLabels(message).slice(1).map((label) => createLabel("span", label));
  return createElement("div", "labels", createLabel(tag, message.label), ...otherLabels);
}

export function showToast(text, severity = "") {
  const toast = getElement("toast");
  showText(toast, formatSentence(text));
  toast.className = severity;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => showText(toast, ""), TOAST_DURATION_MS);
}

// Returns a cleared 2D context that is scaled to CSS pixels.
export function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [pixelWidth, pixelHeight] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== pixelWidth || canvas.height !== pixelHeight) {
    [canvas.width, canvas.height] = [pixelWidth, pixelHeight];
  }
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle", globalAlpha: 1 });
  return { context, width, height };
}

export const getThemeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
