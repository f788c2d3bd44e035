// The examples on disk: those in use, those set aside, and their share of the quota.

import { sendCommand } from "./api.js";
import { bindAction, createButton, createElement, createLabel, getElement, renderList, setDisabledReason, setText, showToast } from "./dom.js";
import { formatCount, quoteName } from "./format.js";
import { createPlayButton } from "./playback.js";

const OPERATION_NAMES = {
  train: "training",
  retrain: "retraining",
  forget: "forgetting",
  restore: "restoring",
  correct: "correction",
  drop: "removal",
};
let status;

const listPurgeableFiles = () => status.set_aside.flatMap(({ files }) => files).filter((file) => file.purgeable);

// The daemon refuses the command if the stored examples have changed since this page rendered them.
function sendConfirmedCommand(question, command, fields) {
  const { revision } = status;
  return confirm(question) && sendCommand(command, { ...fields, revision });
}

const countRestorable = (files) => files.filter((file) => file.restorable).length;

function restoreClass({ name, files }) {
  if (countRestorable(files)) return sendCommand("teach.restore", { name, revision: status.revision });
  const question = `These examples of ${quoteName(name)} were dropped or corrected. Train on them again?`;
  return sendConfirmedCommand(question, "teach.restore", { name, all: true });
}

export function renderStoredExamples(newStatus) {
  status = newStatus;
  const { examples, set_aside: setAside, used_mb, set_aside_mb, quota_mb } = status;
  getElement("stored").hidden = !examples.length && !setAside.length && !status.can_undo;
  setText(getElement("quota"), `${used_mb} of ${quota_mb} MB`);
  getElement("quota").title = status.folder;
  setText(getElement("undo"), `Undo ${OPERATION_NAMES[status.undo_operation] ?? ""}`);
  const busyReason = status.working && "a training is in progress";
  setDisabledReason(getElement("undo"), busyReason || (!status.can_undo && "there is no operation to undo"));
  renderClasses(getElement("stored-examples"), examples, {
    getActionText: () => "Forget this class",
    runAction: ({ name }) =>
      sendConfirmedCommand(`Set aside all examples of ${quoteName(name)} and retrain?`, "teach.forget", { name }),
    createFileAction: ({ file }) =>
      createButton("plain", "Set aside", () => confirm(`Set aside ${quoteName(file)}?`) && sendCommand("teach.drop", { file })),
  });

  getElement("set-aside").hidden = !setAside.length;
  const quotaPercent = ((100 * set_aside_mb) / quota_mb).toFixed(1);
  setText(getElement("set-aside-quota"), `${set_aside_mb} MB, ${quotaPercent}% of the quota`);
  const hasOnlyUserFiles = !listPurgeableFiles().length;
  setDisabledReason(getElement("purge"), busyReason || (hasOnlyUserFiles && "these are your own files, which are never purged"));
  renderClasses(getElement("set-aside-examples"), setAside, {
    getActionText: (files) => (countRestorable(files) ? `Restore ${countRestorable(files)} and retrain` : "Restore all and retrain"),
    runAction: restoreClass,
    createFileAction: ({ purgeable, restorable }) =>
      createElement("small", "", [!restorable && "dropped or undone", !purgeable && "your file, never purged"].filter(Boolean).join("; ")),
  });
}

function renderClasses(container, classes, { getActionText, runAction, createFileAction }) {
  const createFileRow = (entry) =>
    createElement(
      "li",
      "",
      createPlayButton("teach.audio", { file: entry.file }),
      createElement("bdi", "secondary", entry.file.split("/").at(-1)),
      createFileAction(entry),
    );
  renderList(container, classes, {
    getKey: ({ name }) => name,
    createItem({ name }) {
      const summary = createElement("summary", "", createLabel("span", name), " ", createElement("small"));
      const button = createButton("", "", () => runAction(details.group));
      const details = createElement("details", "", summary, createElement("ol"), button);
      return details;
    },
    updateItem(details, group) {
      const { files } = (details.group = group);
      setText(details.lastChild, getActionText(files));
      const untrainedCount = files.filter((file) => file.learnt === false).length;
      const suffix = untrainedCount ? `, ${untrainedCount} not trained on` : "";
      setText(details.querySelector("summary small"), formatCount(files.length, "example") + suffix);
      // A class can have thousands of files, so their rows exist only while it is expanded.
      details.ontoggle = () =>
        renderList(details.querySelector("ol"), details.open ? files : [], { getKey: ({ file, restorable }) => `${restorable} ${file}`, createItem: createFileRow });
      details.ontoggle();
    },
  });
}

bindAction(getElement("undo"), () => {
  const classes = status.undo_classes.map(quoteName).join(", ");
  return sendConfirmedCommand(`Undo the last ${OPERATION_NAMES[status.undo_operation]}${classes && ` (${classes})`}?`, "teach.undo");
});
bindAction(getElement("purge"), async () => {
  const question =
    `Delete ${formatCount(listPurgeableFiles().length, "set-aside file")}? A purge is final, and ends undo for ` +
    `${status.purge_undo_count} of ${formatCount(status.undo_count, "operation")}.`;
  const reply = await sendConfirmedCommand(question, "teach.purge");
  if (reply) showToast(`Deleted ${formatCount(reply.deleted, "file")}, ${reply.freed_mb} MB.`);
});
