// Form controls, each tied to its label and hint for screen readers.

import { h, createUniqueId } from "../dom.js";

export function renderField(label, control, hint) {
  control.id = createUniqueId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, help);
}

/** `options` are `[value, text]` pairs. */
export const renderSelect = (attributes, options, selectedValue) =>
  h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value, selected: value === selectedValue }, text)),
  );

export const renderChoice = (attributes, label, hint) =>
  h("label", { class: "choice" }, h("input", attributes), h("span", {}, label, hint && h("small", {}, hint)));

/** Radio buttons. `options` are `[value, label, hint]`. */
export const renderRadioGroup = (legend, name, options, selectedValue) =>
  h(
    "fieldset",
    {},
    h("legend", {}, legend),
    options.map(([value, label, hint]) =>
      renderChoice({ type: "radio", name, value, checked: value === selectedValue }, label, hint),
    ),
  );

/** Call `action` once typing has paused. */
export function debounceInput(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 150);
  };
}

/** Let files be dropped on `zone`. */
export function acceptDrops(zone, onFiles) {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  zone.addEventListener("dragover", (event) => zone.classList.toggle("dropping", hasFiles(event)));
  zone.addEventListener("dragleave", () => zone.classList.remove("dropping"));
  zone.addEventListener("drop", (event) => {
    zone.classList.remove("dropping");
    if (event.dataTransfer.files.length) onFiles([...event.dataTransfer.files]);
  });
  return zone;
}

/** A button that opens the browser's file chooser. */
export function renderFileButton(label, onFiles, { multiple = false, name = label } = {}) {
  const input = h("input", { type: "file", class: "unseen", multiple, "aria-label": name });
  input.addEventListener("change", () => {
    if (input.files.length) onFiles([...input.files]);
    input.value = ""; // The same file can then be chosen again.
  });
  return h("label", { class: "button" }, input, label);
}
