// List a model's versions, compare two, and choose the active one.

import { buildAdminPath, getJson, postJson } from "../api.js";
import { setChildren, h } from "../dom.js";
import { describeTrainingData, formatTime } from "../format.js";
import { reloadPage } from "../links.js";
import { renderCard, renderTable, renderScreenReaderText } from "../parts/blocks.js";
import { showDialog } from "../parts/dialog.js";
import { renderField, renderSelect } from "../parts/fields.js";
import { renderBadge } from "../parts/notice.js";
import { renderComparison } from "./comparison.js";
import { listMetrics } from "./metrics.js";

export async function renderVersionsPage({ model }) {
  const { versions } = await getJson(`${buildAdminPath(model)}/versions`);
  const active = versions.find((version) => version.active);
  const readable = versions.filter((version) => version.report);
  return [
    renderCard(null, renderVersionTable(model, versions, active)),
    readable.length > 0 && renderComparisonPanel(readable),
  ];
}

function renderVersionTable(model, versions, active) {
  const rows = versions.map((version) => {
    const [headline] = version.report ? listMetrics(version.report) : [];
    return [
      [
        h("div", { class: "row" }, h("strong", {}, `Version ${version.version}`), renderStatusBadge(version)),
        h("small", {}, formatTime(version.created_at)),
      ],
      version.problem ?? [
        describeTrainingData(version.report),
        h("small", { class: "excerpt" }, version.files.map((file) => file.name).join(", ")),
      ],
      headline ? [headline.format(headline.value), h("small", {}, headline.title)] : h("small", {}, "Not measured"),
      !version.active && !version.problem && renderSwitchButton(model, version, active),
    ];
  });
  return h(
    "div",
    { class: "versions" },
    renderTable("Versions", ["Version", "Learned from", "Quality", renderScreenReaderText("Action")], rows, [2, 3]),
  );
}

function renderStatusBadge({ active, activated_at, problem }) {
  if (problem) return renderBadge("bad", "Damaged");
  return active ? renderBadge("good", "Live") : !activated_at && renderBadge("warning", "Held back");
}

function renderSwitchButton(model, { version, activated_at, report }, active) {
  const isRollback = activated_at && Number(version) < Number(active.version);
  const [verb, route, name] = isRollback
    ? ["Roll back", "rollback", `Roll back to version ${version}`]
    : ["Promote", "promote", `Promote version ${version}`];
  const body = [
    h(
      "p",
      {},
      `It answers all requests at once in place of version ${active.version}, and its files and settings become the model's. Corrections and catalogue edits stay.`,
    ),
    isRollback && h("p", {}, "Automatic retraining, if it is on, is paused."),
    !activated_at && h("p", {}, report.gate.detail),
  ];
  const onclick = async () =>
    (await showDialog({
      title: `${name}?`,
      body,
      verb,
      action: () => postJson(`${buildAdminPath(model)}/${route}`, { version }),
    })) && reloadPage();
  return h("button", { class: "small", "aria-label": name, onclick }, verb);
}

/** By default, compare the newest version with the active one, or else with its predecessor. */
function renderComparisonPanel(versions) {
  const [newest, ...older] = versions;
  const options = versions.map(({ version, active }) => [version, `Version ${version}${active ? " (live)" : ""}`]);
  const referenceVersion = older.find((version) => version.active) ?? older[0];
  const first = renderSelect({ onchange: showComparison }, options, newest.version);
  const second = renderSelect({ onchange: showComparison }, [["", "No other"], ...options], referenceVersion?.version);
  const comparisonArea = h("div", { class: "stack" });

  function showComparison() {
    const [primary, other] = [first, second].map(({ value }) => versions.find(({ version }) => version === value));
    setChildren(
      comparisonArea,
      renderComparison(other && other !== primary && other.task === primary.task ? [primary, other] : [primary]),
    );
  }

  showComparison();
  return [
    older.length > 0 && h("div", { class: "fields" }, renderField("Show", first), renderField("Compare with", second)),
    comparisonArea,
  ];
}
