// Plays one clip at a time.

import { decodeBase64, sendCommand } from "./api.js";
import { createButton } from "./dom.js";

// Allows for the start-up and output latency of the browser's audio, and for reverberation.
const OUTPUT_LATENCY_S = 0.5;
const MAX_SUSPENSION_S = 60;

const audio = new Audio();
let activeButton;

function setActiveButton(button) {
  activeButton?.classList.remove("playing");
  button?.classList.add("playing");
  activeButton = button;
}
audio.onended = () => setActiveButton(null);

// `command` with `fields` must reply with a `wav`. A second click stops the playback.
export function createPlayButton(command, fields, { isLive = true } = {}) {
  // A lesson would capture the playback. The daemon resumes by itself, even if this page closes.
  const suspendCapture = (seconds) =>
    isLive && sendCommand("teach.suspend", { seconds: Math.min(seconds, MAX_SUSPENSION_S) });

  async function togglePlayback() {
    audio.pause();
    setActiveButton(activeButton === button ? null : button);
    if (!activeButton) return suspendCapture(0);
    try {
      const wav = decodeBase64((await sendCommand(command, fields)).wav);
      await suspendCapture(getWavDuration(wav) + OUTPUT_LATENCY_S);
      if (activeButton !== button) return;
      URL.revokeObjectURL(audio.src);
      audio.src = URL.createObjectURL(new Blob([wav], { type: "audio/wav" }));
      await audio.play();
    } catch (error) {
      if (activeButton !== button) return; // another clip has interrupted this one
      setActiveButton(null);
      throw error;
    }
  }
  const button = createButton("icon play", "", togglePlayback, "Play");
  return button;
}

// Bytes 28 to 31 of a WAV header hold the bytes per second.
const getWavDuration = (wav) => wav.length / new DataView(wav.buffer).getUint32(28, true);
