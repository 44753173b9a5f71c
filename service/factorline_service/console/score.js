// Score one table row from a form.

import { buildModelPath, postJson } from "./api.js";
import { h, createUniqueId } from "./dom.js";
import { formatProbability, formatNumber } from "./format.js";
import { renderBar, renderBarList, renderCaption, renderCard, renderMutedText, renderRow } from "./parts/blocks.js";
import { renderField } from "./parts/fields.js";
import { renderIgnoredNotice, renderNotice } from "./parts/notice.js";
import { renderEmptyState, createLoader } from "./parts/states.js";

const MAX_CLASSES = 10;
const MAX_CONTRIBUTIONS = 10;
const HINTS = {
  number: "A number",
  date: "A date, such as 2026-03-31",
  set: "Several values, with ; between them",
  vector: "Numbers, such as [0.2, 1.5]",
  sparse: "Pairs, such as 3:1 7:0.5",
};

export function renderScorePage({ model, columns, report }) {
  const inputs = columns.map((column) => ({
    ...column,
    input: h(column.type === "text" ? "textarea" : "input", { autocomplete: "off" }),
  }));
  const result = h("section", { class: "card stack source", "aria-label": "Prediction", "aria-live": "polite" });
  const load = createLoader(result, "Scoring…");

  function onsubmit(event) {
    event.preventDefault();
    // Values go as they were typed, so the server reads them as it would a cell, and `007` stays `007`.
    const values = Object.fromEntries(
      inputs.filter(({ input }) => input.value).map(({ name, input }) => [name, input.value]),
    );
    // A version of an earlier release has no importance, and cannot explain.
    const body = { rows: [values], explain: Boolean(report.importance) };
    load(async () => renderPrediction(await postJson(`${buildModelPath(model)}/score`, body), report));
    result.scrollIntoView({ block: "nearest" });
  }

  const placeholder = renderEmptyState(
    "The prediction appears here",
    `Fill in a row to predict its ${report.training.target}.`,
  );

  /** Going through `load` also discards the response to a request that is still in flight. */
  function clearResult() {
    if (placeholder.parentNode !== result) load(async () => placeholder);
  }

  const form = h(
    "form",
    { class: "stack", onsubmit, oninput: clearResult },
    h("div", { class: "fields" }, inputs.map(renderColumnField)),
    renderRow(h("button", { class: "primary" }, "Score"), renderMutedText("Leave blank what you do not know.")),
  );
  clearResult();
  return h("div", { class: "columns" }, renderCard(null, form), result);
}

function renderColumnField({ name, type, values, input }) {
  if (!values) return renderField(name, input, HINTS[type]);
  const known = h(
    "datalist",
    { id: createUniqueId() },
    values.map((value) => h("option", { value })),
  );
  input.setAttribute("list", known.id);
  return [renderField(name, input, HINTS[type] ?? `Such as ${values.slice(0, 3).join(", ")}`), known];
}

function renderPrediction(response, report) {
  const render = response.classes ? renderClasses : report.training.yes === null ? renderNumber : renderProbability;
  const { ignored, blank, out_of_range: outOfRange } = response;
  return [
    render(response, report),
    outOfRange.length > 0 &&
      renderNotice("warning", `Outside the training range, and scored as its nearest end: ${outOfRange.join(", ")}.`),
    renderIgnoredNotice(ignored),
    blank.length > 0 && renderNotice("plain", `Left blank: ${blank.join(", ")}.`),
    renderContributions(response, report),
  ];
}

function renderContributions({ contributions, baselines, classes }, { training: { yes } }) {
  const entries = Object.entries(contributions?.[0] ?? {})
    .filter(([, value]) => value !== 0)
    .sort(([, first], [, second]) => Math.abs(second) - Math.abs(first));
  if (!entries.length) return false;
  const isNumeric = !classes && yes === null;
  const formatSize = (value) => (isNumeric ? formatNumber(value) : `${(100 * value).toFixed(1)} points`);
  const largest = Math.abs(entries[0][1]);
  const others = entries.splice(MAX_CONTRIBUTIONS);
  if (others.length) entries.push(["All other columns", others.reduce((sum, [, value]) => sum + value, 0)]);
  const bars = entries.map(([name, value]) => ({
    name,
    text: `${value < 0 ? "−" : "+"}${formatSize(Math.abs(value))}`,
    fraction: Math.min(1, Math.abs(value) / largest),
    muted: value < 0,
  }));
  const baseline = (isNumeric ? formatNumber : formatProbability)(baselines[0]);
  return [
    renderCaption("Contributions", `What each column adds to the ${baseline} of a row with nothing known.`),
    renderBarList("Contributions", bars),
  ];
}

function renderNumber({ scores: [score] }, { training: { target, mean }, metrics }) {
  return [
    h("h2", {}, `Predicted ${target}`),
    h("p", { class: "figure" }, formatNumber(score)),
    renderMutedText(
      `The average is ${formatNumber(mean)}.`,
      metrics && ` Predictions are typically off by ${formatNumber(metrics.mae)}.`,
    ),
  ];
}

/** `yes` is undefined unless the caller is an admin. */
function renderProbability({ scores: [score] }, { training: { target, yes, mean } }) {
  return [
    h("h2", {}, `Probability that ${target} is ${yes === undefined ? "positive" : `“${yes}”`}`),
    h("p", { class: "figure" }, formatProbability(score)),
    renderBar(score, mean),
    renderMutedText(`The tick is the average row, ${formatProbability(mean)}.`),
  ];
}

function renderClasses({ classes: [predictedClass], probabilities: [probabilities] }, { training: { target } }) {
  const rankedClasses = Object.entries(probabilities).sort(([, first], [, second]) => second - first);
  const entries = rankedClasses
    .slice(0, MAX_CLASSES)
    .map(([name, probability]) => ({ name, text: formatProbability(probability), fraction: probability }));
  return [
    h("h2", {}, `Predicted ${target}`),
    h("p", { class: "figure" }, predictedClass),
    renderBarList("Classes", entries),
  ];
}
