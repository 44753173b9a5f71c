// Label a pasted text or a file.

import { buildModelPath, postJson } from "../api.js";
import { setChildren, h } from "../dom.js";
import { renderRow } from "../parts/blocks.js";
import { acceptDrops, renderField, renderFileButton } from "../parts/fields.js";
import { renderEmptyState, createLoader } from "../parts/states.js";
import { createHighlighter } from "./highlight.js";
import { renderLabels } from "./review.js";

const TOP = 20;

export function renderLabelPage({ model }) {
  const path = `${buildModelPath(model)}/label`;
  const source = h("section", { class: "card stack source", "aria-label": "Document" });
  const results = h("section", { class: "card stack", "aria-label": "Labels", tabindex: -1 });
  const load = createLoader(results, "Reading the document…");
  const input = h("textarea", {
    rows: 12,
    required: true,
    dir: "auto",
    placeholder: "Paste a text here, or drop a file",
    onkeydown,
  });
  const form = h(
    "form",
    { class: "stack", onsubmit },
    renderField("Text", input, "Files can be PDF, Word, HTML or plain text."),
    renderRow(h("button", { class: "primary" }, "Suggest labels"), renderFileButton("Choose a file", labelFile)),
  );

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  function onsubmit(event) {
    event.preventDefault();
    const text = input.value.toWellFormed();
    label("Text", { documents: [{ text }], top: TOP, explain: true }, text);
  }

  function labelFile([file, ...others]) {
    const body = new FormData();
    body.append("file", file);
    body.append("top", TOP);
    body.append("explain", true);
    label(others.length ? `${file.name} (the first of ${others.length + 1} files)` : file.name, body);
  }

  let latestRequest;
  async function label(title, body, pasted) {
    latestRequest = body;
    await load(async () => {
      const response = await postJson(path, body);
      if (latestRequest !== body) return null;
      const [{ labels, text = pasted }] = response.results;
      const view = createHighlighter(text);
      const actions = renderRow(
        renderButton("Edit text", () => editText(text)),
        renderButton("New text", () => editText("")),
      );
      setChildren(source, h("div", { class: "row between" }, h("h2", {}, title), actions), view.element);
      return renderLabels({ ...response, labels, text }, view);
    });
    results.focus();
  }

  function editText(text) {
    latestRequest = null;
    input.value = text;
    setChildren(source, form);
    load(async () =>
      renderEmptyState("Labels appear here", "Each comes with its probability and the words behind it."),
    );
    input.focus();
  }

  editText("");
  return h("div", { class: "columns" }, acceptDrops(source, labelFile), results);
}

const renderButton = (text, onclick) => h("button", { class: "small", onclick }, text);
