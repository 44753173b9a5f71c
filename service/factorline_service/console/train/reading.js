// The form fields for the reader options.

import { h } from "../dom.js";
import { renderMutedText } from "../parts/blocks.js";
import { renderField } from "../parts/fields.js";

const ALL_TASKS = ["label", "recommend", "predict"];
const PAIR_TASKS = ["recommend", "predict"];
// A setting, its title, the tasks that have it and, if it takes several values, an example.
const SETTINGS = [
  ["target", "Column to predict", PAIR_TASKS],
  ["text_columns", "Text columns", ["label"], "title; abstract"],
  ["feature_columns", "Feature columns", ["label"], "department; year"],
  ["labels_column", "Labels column", ["label"]],
  ["label_separator", "Label separator", ["label"]],
  ["id_column", "Id column", ["label", "predict"]],
  ["language", "Language of the vocabulary", ["label"]],
  ["user_column", "User column", PAIR_TASKS],
  ["item_column", "Item column", PAIR_TASKS],
  ["event_column", "Event column", ["recommend"]],
  ["event_weights", "Event weights", ["recommend"], "view=1; purchase=5"],
  ["time_column", "Time column", PAIR_TASKS],
  ["time_format", "Time format", PAIR_TASKS],
  ["positive", "Value that means yes", ["predict"]],
  ["column_types", "Column types", ["predict"], "zip=category; note=ignore"],
  ["sheet", "Sheet", ALL_TASKS],
  ["encoding", "Encoding", ALL_TASKS],
];

/** The server's messages name settings as options of the command, such as --sheet. Here they are fields. */
export function replaceOptionNames(message) {
  return message.replace(/--([a-z]+(?:-[a-z]+)*)/g, (option, words) => {
    const settingName = words.replaceAll("-", "_");
    const [, title] = SETTINGS.find(([name]) => name === settingName || name === `${settingName}s`) ?? [];
    return title ? `“${title}”` : option;
  });
}

/** `inherited` are the settings of the model that is being retrained. */
export function createReaderOptions(inherited, onChange) {
  const createOption = ([name, title, tasks, example]) => {
    const inheritedValues = toFormValues(inherited[name]);
    const input = h("input", {
      placeholder: inheritedValues.join("; ") || null,
      autocomplete: "off",
      onchange: onChange,
      onkeydown,
    });
    const getTypedValues = () =>
      (example ? input.value.split(";").map((part) => part.trim()) : [input.value]).filter(Boolean);
    return {
      name,
      title,
      tasks,
      inheritedValues,
      getTypedValues,
      element: renderField(title, input, example && `Such as ${example}`),
    };
  };
  const options = SETTINGS.map(createOption);
  const [target, ...rest] = options;
  const grid = h(
    "div",
    { class: "fields" },
    rest.map(({ element }) => element),
  );
  const details = h(
    "details",
    {},
    h("summary", {}, "How to read the files"),
    h("div", { class: "stack" }, renderMutedText("Whatever you leave blank is worked out."), grid),
  );
  const required = h("div");

  return {
    element: [required, details],

    entries: (withInherited) =>
      options
        .filter(({ element }) => !element.hidden)
        .flatMap(({ name, getTypedValues, inheritedValues }) =>
          (getTypedValues().length || !withInherited ? getTypedValues() : inheritedValues).map((value) => [
            name,
            value,
          ]),
        ),

    showFor(task) {
      for (const { element, tasks } of options) element.hidden = !tasks.includes(task);
      const container = task === "predict" ? required : grid; // A table model requires a target.
      if (target.element.parentNode !== container) container.append(target.element);
    },

    revealNamedIn(message) {
      if (options.some(({ title, element }) => message.includes(`“${title}”`) && details.contains(element)))
        details.open = true;
    },
  };
}

/** Enter here means "read the files again", not "start the training". */
function onkeydown(event) {
  if (event.key !== "Enter") return;
  event.preventDefault();
  event.target.blur();
  event.target.focus();
}

/** A setting as the values of a form. */
function toFormValues(setting) {
  if (!setting) return [];
  if (typeof setting === "string" || Array.isArray(setting)) return [setting].flat();
  return Object.entries(setting).map(([key, value]) => `${key}=${value}`);
}
