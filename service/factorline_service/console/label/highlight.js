// Render a document with the evidence for its labels highlighted.

import { setChildren, h } from "../dom.js";

const MIN_WEIGHT_FRACTION = 0.15;

/** Return the evidence to display. Spans with a small fraction of a label's maximum weight are dropped as noise. */
export function selectStrongEvidence({ evidence = [] }) {
  const maxWeight = Math.max(...evidence.map((span) => span.weight));
  return evidence.filter((span) => span.weight >= MIN_WEIGHT_FRACTION * maxWeight);
}

export function createHighlighter(text) {
  const characters = Array.from(text); // Evidence counts code points, where a string's own indices count UTF-16 units.
  const sliceText = (start, end) => characters.slice(start, end).join("");
  const body = h("div", {
    class: "document",
    dir: "auto",
    tabindex: 0,
    role: "group",
    "aria-label": "Text with highlights",
  });
  const legend = h(
    "p",
    { class: "muted" },
    h("mark", { class: "mentioned" }, "Mentioned"),
    " and ",
    h("mark", { class: "implied" }, "implied"),
    " labels rest on the marked words. Point at a label to see its own.",
  );
  let marks = [];
  let defaultLabels = [];

  /** Mark the evidence of `shownLabels`, by default of `defaultLabels`. */
  function highlightLabels(shownLabels = defaultLabels) {
    for (const { element, labels } of marks) {
      const markedLabels = labels.filter((label) => shownLabels.includes(label));
      element.className = markedLabels.length ? (markedLabels[0].mentioned ? "mentioned" : "implied") : "";
      element.title = markedLabels.map((label) => label.name).join(", ");
    }
  }

  return {
    element: [body, legend],
    highlightLabels,

    /** Cut the text wherever a span starts or ends, since the spans of different labels overlap. */
    mark(labels, initialLabels) {
      const spans = labels.flatMap((label) => selectStrongEvidence(label).map((span) => ({ ...span, label })));
      spans.sort((a, b) => b.weight - a.weight); // Words take the colour of the label with the highest weight.
      const offsets = [...new Set([0, ...spans.flatMap(({ start, end }) => [start, end])])].sort((a, b) => a - b);
      [marks, defaultLabels] = [[], initialLabels];
      const pieces = offsets.map((start, index) => {
        const piece = sliceText(start, offsets[index + 1]);
        const coveringSpans = spans.filter((span) => span.start <= start && start < span.end);
        if (!coveringSpans.length) return piece;
        marks.push({ element: h("mark", {}, piece), labels: coveringSpans.map((span) => span.label) });
        return marks.at(-1).element;
      });
      setChildren(body, pieces);
      highlightLabels();
    },

    /** Scroll a long document to a label's first words. */
    reveal(label) {
      marks.find(({ labels }) => labels.includes(label))?.element.scrollIntoView({ block: "nearest" });
    },
  };
}
