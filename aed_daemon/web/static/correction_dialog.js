// The dialog that stores a recent event as an example of its correct class.

import { sendCommand } from "./api.js";
import { bindAction, getElement, setText, showToast } from "./dom.js";
import { formatSentence, quoteName } from "./format.js";

const dialog = getElement("correction");
let eventId;

export function openCorrectionDialog(event) {
  eventId = event.id;
  setText(getElement("correction-label"), quoteName(event.label));
  setText(getElement("correction-error"), "");
  getElement("correction-name").value = "";
  dialog.showModal();
}

bindAction(getElement("correction-cancel"), () => dialog.close());
bindAction(dialog.querySelector("form"), async () => {
  try {
    await sendCommand("teach.correct", { id: eventId, name: getElement("correction-name").value });
    dialog.close();
    showToast("Saved. Press “Retrain” after your last correction.");
  } catch (error) {
    setText(getElement("correction-error"), formatSentence(error.message));
  }
});
