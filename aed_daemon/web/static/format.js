// Values as text and colours.

const GOLDEN_ANGLE_DEG = 137.5;
const huesByLabel = new Map();

export function getLabelColor(label) {
  if (!label || label === "unknown") return "#a9b3c6";
  if (!huesByLabel.has(label)) huesByLabel.set(label, (200 + GOLDEN_ANGLE_DEG * huesByLabel.size) % 360);
  return `hsl(${huesByLabel.get(label)} 75% 70%)`;
}

export const formatSentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/[^.?]$/, "$&.");
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const formatInteger = (value) => `${Math.round(value)}`.replace("-", "−");
// The Unicode isolate keeps a right-to-left name from reordering the sentence around it.
export const quoteName = (name) => `“\u2068${name}\u2069”`;

export function formatDirection(message) {
  if (message.azimuth_deg != null) return `${formatInteger(message.azimuth_deg)}°`;
  return message.cone_deg == null ? "" : `${formatInteger(message.cone_deg)}° off the axis`;
}

// An active source's talker, direction and position in the world, as far as they are known.
export function formatSource(source) {
  const [x, y] = (source.position_m ?? []).map((value) => value.toFixed(1).replace("-", "−"));
  const position = source.position_m && `at (${x}, ${y}) ± ${source.position_std_m.toFixed(1)} m`;
  return [source.talker_id && `talker ${source.talker_id}`, formatDirection(source), position].filter(Boolean).join(", ");
}

// A position in a recording, as minutes:seconds.tenths.
export function formatPosition(seconds) {
  const tenths = Math.round(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

// Journals of earlier releases have no `other_labels`.
export const listLabels = (message) => [message.label, ...Object.keys(message.other_labels ?? {})];

export const isSuppressed = (event) => ["ignored", "muted"].includes(event.end_reason);
