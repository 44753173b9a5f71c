// The files of a training: a drop zone for each role that the task has.

import { setChildren, h } from "../dom.js";
import { renderChip, renderRow } from "../parts/blocks.js";
import { acceptDrops, renderFileButton } from "../parts/fields.js";

const FORMATS = "Excel, CSV, JSON or Parquet.";
const TITLES = { data: "Examples", labels: "Label file", items: "Item table", users: "User table" };
const SIDE_TABLES = {
  items: "Optional. A row for each item, with its title and other facts.",
  users: "Optional. A row for each user.",
};
const HINTS = {
  label: {
    data: `Texts with their labels, one a row. ${FORMATS}`,
    labels:
      "Optional. Each label's id, name, synonyms and description, or a SKOS vocabulary. It can also stand alone, with no examples.",
  },
  recommend: { data: `A row for each user and item that they liked. ${FORMATS}`, ...SIDE_TABLES },
  predict: { data: `Rows in which the column to predict is filled in. ${FORMATS}`, ...SIDE_TABLES },
};

export const getRoleTitle = (role) => TITLES[role] ?? role;

export function createUploads(onChange) {
  const zones = Object.keys(TITLES).map((role) => createDropZone(role, onChange));
  const entries = () =>
    zones.filter(({ element }) => !element.hidden).flatMap(({ role, files }) => files().map((file) => [role, file]));
  return {
    element: zones.map(({ element }) => element),
    entries,
    has: (value) => entries().some(([role]) => role === value),
    showFor(task) {
      for (const { role, element, hint } of zones) {
        element.hidden = !HINTS[task][role];
        hint.textContent = HINTS[task][role];
      }
    },
  };
}

function createDropZone(role, onChange) {
  const multiple = role === "data";
  const [hint, chips] = [h("small"), renderRow()];
  let files = [];

  function setFiles(value) {
    files = value;
    setChildren(
      chips,
      files.map((file) => renderChip(file.name, () => setFiles(files.filter((other) => other !== file)))),
    );
    onChange();
  }

  function addFiles(newFiles) {
    const remainingFiles = files.filter((file) => !newFiles.some(({ name }) => name === file.name));
    setFiles(multiple ? [...remainingFiles, ...newFiles] : newFiles.slice(0, 1));
  }

  const button = renderFileButton("Choose", addFiles, { multiple, name: `Choose: ${TITLES[role]}` });
  const element = h("div", { class: "dropzone" }, h("div", {}, h("strong", {}, TITLES[role]), hint), button, chips);
  return { role, hint, element: acceptDrops(element, addFiles), files: () => files };
}
