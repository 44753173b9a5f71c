// The metrics of each task's report, with display names. The first is the primary metric.

import { formatCount, formatNumber } from "../format.js";

const formatFraction = (value) => `${(value * 100).toFixed(1)}%`;
const formatDecimal = (value) => value.toFixed(3);

// A key of the report's metrics, a title, what it means, and how it is written.
const LABEL = [
  ["f1", "F1", "Precision and recall in one figure", formatFraction],
  ["precision", "Precision", "Suggested labels that are right", formatFraction],
  ["recall", "Recall", "Right labels that are suggested", formatFraction],
  ["p@1", "P@1", "How often the first label is right", formatFraction],
  ["ndcg@5", "nDCG@5", "How good the order of the first five is", formatDecimal],
  ["calibration_error", "Calibration error", "How far probabilities are off; lower is better", formatFraction],
];
const RECOMMEND = [
  ["ndcg@10", "nDCG@10", "How good the order of the first ten is", formatDecimal],
  ["recall@10", "Recall@10", "Liked items that are among the first ten", formatFraction],
  ["coverage", "Coverage", "Items that are recommended to anyone", formatFraction],
];
const COLD = [["ndcg@10", "nDCG@10, new items", "The same order, among items that nobody has used", formatDecimal]];
const RATING = [["rmse", "Rating RMSE", "The error of predicted ratings; lower is better", formatDecimal]];
const PREDICT = [
  ["rmse", "RMSE", "The error, with large ones counting more; lower is better", formatNumber],
  ["mae", "Mean error", "How far off a prediction typically is; lower is better", formatNumber],
  ["auc", "AUC", "How often a yes scores above a no", formatDecimal],
  ["accuracy", "Accuracy", "Rows whose most likely answer is right", formatFraction],
  ["macro_f1", "Macro-F1", "F1 averaged over the classes, so that rare ones count equally", formatDecimal],
  ["log_loss", "Log loss", "The error of the probabilities; lower is better", formatDecimal],
  ["calibration_error", "Calibration error", "How far probabilities are off; lower is better", formatFraction],
];

/** `{title, help, format, value, baseline}` for each metric that the report has. */
export function listMetrics({ task, metrics, popular, constant, rating }) {
  if (task === "label") return selectMetrics(LABEL, metrics, popular);
  if (task === "predict") return selectMetrics(PREDICT, metrics, constant);
  return [
    ...selectMetrics(RECOMMEND, metrics.known, popular.known),
    ...selectMetrics(COLD, metrics.cold, popular.cold),
    ...selectMetrics(RATING, rating, { rmse: rating?.rmse_of_mean }),
  ];
}

export function describeValidationSize({ task, documents, users, rows }) {
  if (task === "label") return formatCount(documents, "document");
  return task === "predict" ? formatCount(rows, "row") : formatCount(users.known, "user");
}

function selectMetrics(definitions, values, baseline) {
  return definitions
    .filter(([key]) => Number.isFinite(values?.[key]))
    .map(([key, title, help, format]) => ({ title, help, format, value: values[key], baseline: baseline[key] }));
}
