// Choose files and settings, see how they will be read, and start the training.

import { buildAdminPath, getJson, postJson } from "../api.js";
import { h } from "../dom.js";
import { buildJobLink } from "../links.js";
import { renderCard, renderMutedText, renderRow } from "../parts/blocks.js";
import { renderRadioGroup, renderField } from "../parts/fields.js";
import { renderNotice } from "../parts/notice.js";
import { createActionHandler, renderEmptyState, createLoader } from "../parts/states.js";
import { renderPreview } from "./preview.js";
import { replaceOptionNames, createReaderOptions } from "./reading.js";
import { createUploads } from "./uploads.js";

const MAX_AUTOMATIC_PREVIEW_BYTES = 50e6;
const TASKS = [
  ["label", "Label documents"],
  ["recommend", "Recommend items"],
  ["predict", "Predict a column of a table"],
];
// A blank value leaves the choice to the server.
const AUTOMATIC = ["", "Automatic", "Fast, or accurate for a label file with no examples."];
const PRESETS = [
  ["fast", "Fast", "Learns from your files alone, in seconds to minutes."],
  ["accurate", "Accurate", "Reads texts with a pretrained language model. Slower, and best with few examples or none."],
];
const MODES = [
  ["append", "Add them to the earlier ones"],
  ["replace", "Use them in place of the earlier ones"],
];

/** `model` is the one to retrain, or null to create one. */
export function renderTrainingForm(model) {
  const name = h("input", {
    required: true,
    maxlength: 64,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*",
    autocomplete: "off",
  });
  const files = createUploads(handleChange);
  const readerOptions = createReaderOptions(model?.settings ?? {}, handleChange);
  const tasks = renderRadioGroup("What it should do", "task", TASKS, model?.task ?? "label");
  const live = model?.settings && `The live version is ${model.settings.preset ?? "fast"}.`;
  const presets = renderRadioGroup("Preset", "preset", [model ? ["", "As before", live] : AUTOMATIC, ...PRESETS], "");
  const modes = renderRadioGroup("The new files", "mode", MODES, "append");
  const previewSection = h("section", { class: "card stack", "aria-label": "Preview" });
  const load = createLoader(previewSection, "Reading the files…");
  const outcome = h("div");
  const button = h("button", { class: "primary" }, model ? "Retrain" : "Train the model");
  const getSelectedValue = (group) => group.querySelector(":checked").value;

  /** A preview request names no model, so it includes the settings that a retraining inherits. */
  function buildFormData({ inherited }) {
    const data = new FormData();
    for (const entry of [...files.entries(), ...readerOptions.entries(inherited)]) data.append(...entry);
    if (inherited || !model) data.append("task", getSelectedValue(tasks));
    data.append("preset", getSelectedValue(presets));
    if (!modes.hidden) data.append("mode", getSelectedValue(modes));
    return data;
  }

  function handleChange() {
    const task = getSelectedValue(tasks);
    files.showFor(task);
    readerOptions.showFor(task);
    modes.hidden = !model || !files.entries().length;
    const bytes = files.entries().reduce((sum, [, file]) => sum + file.size, 0);
    if (!files.has("data") && !files.has("labels")) load(renderEmptyPreview);
    else load(bytes <= MAX_AUTOMATIC_PREVIEW_BYTES ? inspectFiles : () => renderPreviewOffer(() => load(inspectFiles)));
  }

  async function inspectFiles() {
    try {
      return renderPreview(await postJson("admin/inspect", buildFormData({ inherited: true })));
    } catch (error) {
      if (error.needsKey) throw error;
      const message = replaceOptionNames(error.message);
      readerOptions.revealNamedIn(message);
      return [h("h2", {}, "The files cannot be read like this"), renderNotice("bad", message)];
    }
  }

  async function startTraining() {
    if (!model) await validateNewModel(name.value, files);
    const { job } = await postJson(
      `${buildAdminPath(model?.model ?? name.value)}/retrain`,
      buildFormData({ inherited: false }),
    );
    location.hash = buildJobLink(job);
  }

  tasks.addEventListener("change", handleChange);
  const intro = model
    ? renderMutedText(
        "The model learns again from its data and all corrections. Add files if you have more. A new version goes live only if it is no worse.",
      )
    : [renderField("Name", name, "Letters, digits, dots, dashes and underscores, such as subjects-2026."), tasks];
  const form = h(
    "form",
    { class: "stack", onsubmit: createActionHandler(button, outcome, startTraining) },
    intro,
    files.element,
    modes,
    readerOptions.element,
    presets,
    renderRow(button),
    outcome,
  );
  handleChange();
  return h("div", { class: "columns" }, renderCard(model && "Retrain", form), previewSection);
}

async function renderPreviewOffer(onclick) {
  return renderEmptyState(
    "These files are large",
    "A preview uploads them, which takes a while.",
    h("button", { onclick }, "Preview"),
  );
}

async function renderEmptyPreview() {
  return renderEmptyState(
    "A preview appears here",
    "Choose a file to see how it will be read, before anything is trained.",
  );
}

async function validateNewModel(name, files) {
  if (!files.has("data") && !files.has("labels")) throw new Error("Choose a file to learn from.");
  const { models } = await getJson("v1/models");
  if (models.some(({ model }) => model === name)) {
    throw new Error(
      `There already is a model named ${name}. Choose another name, or retrain that one on its Training tab.`,
    );
  }
}
