// Add or change one label or item.

import { buildAdminPath, getJson, putJson } from "../api.js";
import { h } from "../dom.js";
import { TASKS } from "../format.js";
import { showDialog } from "../parts/dialog.js";
import { renderChoice, renderField } from "../parts/fields.js";
import { getEntryName } from "../parts/picker.js";

const splitLines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** `entry` is null for a new one. Resolves to whether it was saved. */
export function editEntry({ model, task }, entry) {
  const path = `${buildAdminPath(model)}/catalog`;
  const id = h("input", { required: true, autocomplete: "off" });
  const name = h("input", { value: entry?.name, required: task === "label", autocomplete: "off" });
  const synonyms = h("textarea", { rows: 3 }, entry?.synonyms?.join("\n"));
  const description = h("textarea", { rows: 3 }, entry?.description);
  const hidden = renderChoice({ type: "checkbox", checked: entry?.hidden }, "Hidden", "It never appears in an answer.");
  const readForm = () => ({
    name: name.value,
    synonyms: splitLines(synonyms.value),
    description: description.value,
    hidden: hidden.control.checked,
  });
  const initialValues = readForm();

  async function saveEntry() {
    if (!entry && (await getJson(path, { id: id.value.trim() })).total)
      throw new Error("This id is taken. Search for it to edit it.");
    // An omitted field keeps the value from the model's files.
    const changes = Object.entries(readForm()).filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(initialValues[key]),
    );
    await putJson(path, { entries: [{ id: entry?.id ?? id.value, ...Object.fromEntries(changes) }] });
  }

  return showDialog({
    title: entry ? `Edit ${getEntryName(entry)}` : `New ${TASKS[task].entry}`,
    body: [
      !entry && renderField("Id", id, "Files and other programs refer to it, so it cannot be changed later."),
      renderField("Name", name),
      task === "label" && renderField("Synonyms", synonyms, "One on each line."),
      renderField("Description", description),
      hidden,
    ],
    verb: "Save",
    action: saveEntry,
  });
}
