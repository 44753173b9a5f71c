// Format numbers, dates and tasks for display.

export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;

/** A model is never certain, so its probabilities do not round to 0% or 100%. */
export const formatProbability = (fraction) =>
  fraction < 0.005 ? "<1%" : fraction >= 0.995 ? ">99%" : formatPercent(fraction);

export const formatNumber = (value) =>
  value.toLocaleString(
    undefined,
    Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 },
  );

export const formatCount = (amount, noun) => `${formatNumber(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const formatTime = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const formatTitle = (words) => words.charAt(0).toUpperCase() + words.slice(1).replaceAll("_", " ");

export const TASKS = {
  label: { does: "Labels documents", verb: "Label", entry: "label" },
  recommend: { does: "Recommends items", verb: "Recommend", entry: "item" },
  predict: { does: "Scores table rows", verb: "Score" },
};

/** What a version learned from, such as "300 documents · 74 labels". */
export function describeTrainingData({ training }) {
  return ["document", "label", "user", "item", "row"]
    .filter((noun) => training[`${noun}s`] > 0)
    .map((noun) => formatCount(training[`${noun}s`], noun))
    .join(" · ");
}
