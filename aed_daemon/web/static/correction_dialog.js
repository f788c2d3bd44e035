// The dialog that stores an event as an example of its correct class.

import { sendCommand } from "./api.js";
import { bindAction, getElement, setText, showToast } from "./dom.js";
import { formatSentence, quoteName } from "./format.js";

const dialog = getElement("correction");
let eventKey;

export function openCorrectionDialog(event) {
  eventKey = { run: event.run, id: event.id };
  setText(getElement("correction-label"), quoteName(event.label));
  setText(getElement("correction-error"), "");
  getElement("correction-name").value = "";
  dialog.showModal();
}

bindAction(getElement("correction-cancel"), () => dialog.close());
bindAction(dialog.querySelector("form"), async () => {
  try {
    await sendCommand("teach.correct", { ...eventKey, name: getElement("correction-name").value });
    dialog.close();
    showToast("Saved. Press “Retrain” after your last correction.");
  } catch (error) {
    setText(getElement("correction-error"), formatSentence(error.message));
  }
});
