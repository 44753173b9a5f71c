// A document's ranked labels, each to be accepted or rejected.

import { h } from "../dom.js";
import { formatProbability, formatCount, formatPercent } from "../format.js";
import { renderBar, renderMutedText } from "../parts/blocks.js";
import { renderNotice } from "../parts/notice.js";
import { getEntryName, renderPicker } from "../parts/picker.js";
import { renderEmptyState } from "../parts/states.js";
import { createFeedbackForm } from "./corrections.js";
import { selectStrongEvidence } from "./highlight.js";

const UNCALIBRATED =
  "These scores are not calibrated: the model has had too few examples to check them against. " +
  "Go by their order, not their size. Corrections count as examples if you tick “Only the accepted labels apply”.";

export function renderLabels({ model, text, labels, threshold, calibrated }, view) {
  const suggested = labels.filter((label) => label.score >= threshold);
  const others = labels.filter((label) => label.score < threshold);
  view.mark(labels, suggested);
  if (!labels.length) return renderEmptyState("No labels", "The text has no words that the model can read.");

  const feedbackForm = createFeedbackForm(model, text);
  const rows = new Map(labels.map((label) => [label.id, renderLabelRow(label, threshold, view, feedbackForm)]));
  const renderList = (groupLabels) =>
    h(
      "ul",
      { class: "ranking" },
      groupLabels.map((label) => rows.get(label.id)),
    );
  const renderGroup = (title, groupLabels) =>
    h("section", { "aria-label": title, hidden: !groupLabels.length }, h("h3", {}, title), renderList(groupLabels));
  const added = renderGroup("Added by you", []);
  const below = h(
    "details",
    { class: "below", open: !suggested.length },
    h("summary", {}, formatCount(others.length, "less likely label")),
    renderList(others),
  );

  function addLabel(entry) {
    if (!rows.has(entry.id))
      rows.set(entry.id, renderLabelRow({ id: entry.id, name: getEntryName(entry) }, threshold, view, feedbackForm));
    if (!suggested.some((label) => label.id === entry.id)) {
      added.lastChild.append(rows.get(entry.id));
      added.hidden = false;
      below.firstChild.textContent = formatCount(below.lastChild.children.length, "less likely label");
    }
    feedbackForm.accept([entry.id]);
  }

  const acceptAll = h(
    "button",
    { class: "small", onclick: () => feedbackForm.acceptUndecided(suggested.map((label) => label.id)) },
    "Accept all",
  );
  return [
    h(
      "div",
      {},
      h(
        "div",
        { class: "row between" },
        h("h2", {}, suggested.length ? formatCount(suggested.length, "suggested label") : "No label is likely enough"),
        suggested.length > 1 && acceptAll,
      ),
      renderMutedText(`The tick on each bar is the recommended threshold, ${formatPercent(threshold)}.`),
    ),
    calibrated === false && renderNotice("warning", UNCALIBRATED),
    renderGroup(
      "Mentioned in the text",
      suggested.filter((label) => label.mentioned),
    ),
    renderGroup(
      "Implied by the text",
      suggested.filter((label) => !label.mentioned),
    ),
    added,
    others.length > 0 && below,
    renderPicker(model, "Add a missing label", addLabel),
    feedbackForm.element,
  ];
}

function renderLabelRow(label, threshold, view, feedbackForm) {
  const { id, name, score, mentioned } = label;
  const scored = score !== undefined;
  const highlightLabel = () => scored && view.highlightLabels([label]);
  const resetHighlight = () => view.highlightLabels();
  const words = selectStrongEvidence(label)
    .map((span) => span.text)
    .join(", ");
  const kind = score < threshold && mentioned && "Mentioned";
  return h(
    "li",
    {
      class: mentioned ? "mentioned" : "implied",
      onmouseenter: highlightLabel,
      onfocusin: highlightLabel,
      onmouseleave: resetHighlight,
      onfocusout: resetHighlight,
    },
    h(
      "div",
      { onclick: () => view.reveal(label) },
      h(
        "div",
        { class: "line" },
        h("strong", { title: id }, name),
        h("small", {}, [kind, words].filter(Boolean).join(" · ")),
        scored && h("span", { class: "score" }, formatProbability(score)),
      ),
      scored && renderBar(score, threshold),
    ),
    feedbackForm.buttons(id, name),
  );
}
