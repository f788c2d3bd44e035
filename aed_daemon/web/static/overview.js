// The overview of a day or a week: a row for each label, and a cell for each hour.

import { sendCommand } from "./api.js";
import { bindAction, createElement, createLabel, getElement, setDisabledReason, setText, showText } from "./dom.js";
import { showHour } from "./event_list.js";
import { formatCount, formatSentence } from "./format.js";

const HOUR_S = 3600;
const HOUR_FORMAT = new Intl.DateTimeFormat(undefined, { weekday: "short", day: "numeric", month: "short", hour: "numeric" });
const DAY_FORMAT = new Intl.DateTimeFormat(undefined, { weekday: "short", day: "numeric" });

const overview = getElement("overview");
let periodsAgo = 0;
let requestCount = 0;

async function loadOverview() {
  if (!overview.open) return;
  const requestNumber = ++requestCount;
  const hourCount = Number(getElement("overview-period").value);
  // Local hours, since some time zones are not a whole number of hours from UTC.
  const since = new Date().setMinutes(0, 0, 0) / 1000 + HOUR_S * (1 - hourCount * (periodsAgo + 1));
  const hours = Array.from({ length: hourCount }, (_, index) => new Date(1000 * (since + HOUR_S * index)));
  setText(getElement("overview-range"), HOUR_FORMAT.formatRange(hours[0], hours.at(-1)));
  setDisabledReason(getElement("overview-later"), !periodsAgo && "this is the newest period");
  getElement("overview-table").replaceChildren();
  showText(getElement("overview-note"), "Loading…");
  const { rows, error } = await sendCommand("overview", { since, hour_count: hourCount }).catch((error) => ({ error }));
  if (requestNumber !== requestCount) return;
  showText(getElement("overview-note"), error ? formatSentence(error.message) : !rows.length && "No events in this period.");
  if (!rows?.length) return;
  const maxCount = Math.max(...rows.map(([, counts]) => Math.max(...counts)));
  const labelRows = rows.map(([label, counts]) =>
    createElement("tr", "", createLabel("th", label), ...counts.map((count, index) => createCell(label, hours[index], count, maxCount))),
  );
  getElement("overview-table").replaceChildren(createHeader(hours), ...labelRows);
  const scroller = getElement("overview-table").parentElement;
  scroller.scrollLeft = scroller.scrollWidth;
}

function createHeader(hours) {
  const getTitle = (hour) => (hour.getHours() ? String(hour.getHours()) : DAY_FORMAT.format(hour));
  return createElement("tr", "", createElement("th"), ...hours.map((hour) => createElement("th", hour.getHours() ? "" : "day", getTitle(hour))));
}

function createCell(label, hour, count, maxCount) {
  if (!count) return createElement("td");
  const button = createElement("button", "", count < 1000 ? String(count) : `${Math.floor(count / 1000)}k`);
  button.title = button.ariaLabel = `${label}, ${HOUR_FORMAT.format(hour)}: ${formatCount(count, "event")}`;
  button.style.setProperty("--fraction", Math.log1p(count) / Math.log1p(maxCount));
  button.onclick = () => showHour(label, hour / 1000, HOUR_FORMAT.format(hour));
  return createElement("td", "", button);
}

function movePeriod(step) {
  periodsAgo = step ? periodsAgo + step : 0;
  return loadOverview();
}

overview.ontoggle = getElement("overview-period").onchange = () => movePeriod(0);
bindAction(getElement("overview-earlier"), () => movePeriod(1));
bindAction(getElement("overview-later"), () => movePeriod(-1));
