// One version's metrics and plots, beside another's if there is one.

import { h } from "../dom.js";
import { formatNumber, formatPercent } from "../format.js";
import { renderBarList, renderCaption, renderCard, renderMutedText, renderTable } from "../parts/blocks.js";
import { renderNotes } from "../parts/notice.js";
import { renderLossPlot, renderPlot, createFractionAxis } from "../parts/plot.js";
import { renderEmptyState } from "../parts/states.js";
import { replaceOptionNames } from "../train/reading.js";
import { listMetrics, describeValidationSize } from "./metrics.js";

const COLOURS = ["first", "second"];
const MAX_WEAKEST_LABELS = 8;
const MAX_IMPORTANT_COLUMNS = 12;

export function renderComparison(versions) {
  const sides = versions.map(({ version, report }, index) => ({
    name: `Version ${version}`,
    style: COLOURS[index],
    report,
  }));
  const losses = sides.map((side) => ({ ...side, losses: side.report.training.validation_losses ?? [] }));
  const parts = [
    renderMetricTable(sides),
    renderThresholdPlot(sides),
    renderCalibrationPlot(sides),
    renderImportance(sides[0]),
    renderWeakestLabels(sides[0]),
    renderConfusionMatrix(sides[0]),
    renderLossPlot(losses),
    renderTrainingNotes(sides[0]),
  ];
  return h(
    "div",
    { class: "columns even" },
    parts.filter(Boolean).map((part) => renderCard(null, part)),
  );
}

const addCaption = (title, help, content) => [renderCaption(title, help), content];

function renderMetricTable(sides) {
  const [primaryMetrics, ...others] = sides.map(({ report }) => listMetrics(report));
  const { name, report } = sides[0];
  if (!primaryMetrics.length) return renderEmptyState("Not measured", `${name} had too few examples to set any aside.`);
  const rows = primaryMetrics.map(({ title, help, format, value, baseline }) => [
    [title, h("small", {}, help)],
    h("strong", {}, format(value)),
    ...others
      .map((metrics) => metrics.find((metric) => metric.title === title))
      .map((metric) => (metric ? format(metric.value) : "–")),
    renderMutedText(format(baseline)),
  ]);
  const baselineName = report.task === "predict" ? "the average" : "what is most popular";
  const sizes = sides.map(
    (side) => `${side.name} was measured on ${describeValidationSize(side.report)} set aside for it.`,
  );
  const help = `${sizes.join(" ")} The baseline always guesses ${baselineName}.`;
  return addCaption(
    "Figures",
    help,
    renderTable("Figures", ["Figure", ...sides.map((side) => side.name), "Baseline"], rows, [1, 2, 3]),
  );
}

function renderThresholdPlot(sides) {
  const lines = sides
    .filter(({ report }) => report.curve?.length)
    .flatMap(({ name, style, report }) => [
      { name: `${name} precision`, style, points: report.curve.map((point) => [point.threshold, point.precision]) },
      {
        name: `${name} recall`,
        style: `${style} dashed`,
        points: report.curve.map((point) => [point.threshold, point.recall]),
      },
    ]);
  const { threshold } = sides[0].report;
  return (
    lines.length > 0 &&
    renderPlot({
      title: "Precision and recall",
      help: "A higher threshold gives fewer wrong labels, and misses more right ones.",
      x: createFractionAxis("Threshold"),
      y: createFractionAxis("Share"),
      lines: [
        ...lines,
        {
          name: `Recommended, ${formatPercent(threshold)}`,
          style: "guide",
          points: [
            [threshold, 0],
            [threshold, 1],
          ],
        },
      ],
    })
  );
}

function renderCalibrationPlot(sides) {
  const lines = sides
    .filter(({ report }) => report.reliability?.length)
    .map(({ name, style, report }) => ({
      name,
      style: `${style} dots`,
      points: report.reliability.map((bin) => [bin.promised, bin.found]),
    }));
  return (
    lines.length > 0 &&
    renderPlot({
      title: "Calibration",
      help: "Of the answers given 80%, about 80% should be right. Near the diagonal is good.",
      x: createFractionAxis("Probability given"),
      y: createFractionAxis("Really right"),
      lines: [
        ...lines,
        {
          name: "Perfect",
          style: "guide",
          points: [
            [0, 0],
            [1, 1],
          ],
        },
      ],
    })
  );
}

function renderImportance({ name, report }) {
  if (!report.importance) return false;
  const entries = report.importance
    .slice(0, MAX_IMPORTANT_COLUMNS)
    .map(({ column, importance }) => ({ name: column, text: formatPercent(importance), fraction: importance }));
  return addCaption(
    "Column importance",
    `Each column's share of the change in the predictions of ${name.toLowerCase()} when that column is unknown.`,
    renderBarList("Column importance", entries),
  );
}

function renderWeakestLabels({ name, report }) {
  const rows = (report.weakest ?? [])
    .slice(0, MAX_WEAKEST_LABELS)
    .map((label) => [
      label.name,
      formatNumber(label.documents),
      formatPercent(label.precision),
      formatPercent(label.recall),
    ]);
  const help = `Where ${name.toLowerCase()} goes wrong most. More examples, synonyms or a description help.`;
  return (
    rows.length > 0 &&
    addCaption(
      "Weakest labels",
      help,
      renderTable("Weakest labels", ["Label", "Documents", "Precision", "Recall"], rows, [1, 2, 3]),
    )
  );
}

function renderConfusionMatrix({ name, report }) {
  if (!report.confusion_matrix) return false;
  const { classes, counts } = report.confusion_matrix;
  const rows = counts.map((row, index) => [h("strong", {}, classes[index]), ...row.map(formatNumber)]);
  const countColumns = classes.map((_, index) => index + 1);
  return addCaption(
    "Confusion matrix",
    `Rows of each true class, by the class that ${name.toLowerCase()} predicts.`,
    renderTable("Confusion matrix", ["True class", ...classes], rows, countColumns),
  );
}

function renderTrainingNotes({ name, report }) {
  return addCaption(
    "Notes",
    `What the training of ${name.toLowerCase()} decided.`,
    renderNotes([report.gate.detail, ...report.notes.map(replaceOptionNames)]),
  );
}
