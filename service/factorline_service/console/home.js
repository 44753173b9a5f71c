// The start page: the list of models, or a prompt to train the first one.

import { getJson, session } from "./api.js";
import { h } from "./dom.js";
import { TASKS, describeTrainingData } from "./format.js";
import { buildModelLink } from "./links.js";
import { renderCard, renderHeading, renderMutedText } from "./parts/blocks.js";
import { renderBadge } from "./parts/notice.js";
import { renderJobTable } from "./train/history.js";

const USE_CASES = [
  [
    "Label documents",
    "Bring texts with their subjects or skills, or only a list of the labels. Get ranked labels for any new text.",
  ],
  ["Recommend items", "Bring who borrowed, bought or liked what. Get suggestions for each person."],
  ["Score table rows", "Bring a table with a column to predict. Get a number or a probability for any new row."],
];

export async function renderHomePage() {
  const [{ models }, jobs] = await Promise.all([getJson("v1/models"), fetchUnfinishedJobs()]);
  const running = jobs.length > 0 && renderCard("Training now", renderJobTable(jobs, { withModel: true }));
  if (!models.length) return [renderWelcome(), running];
  return [
    renderHeading(
      "Models",
      "Choose a model to use it or to look after it.",
      h("a", { class: "button primary", href: "#/new" }, "New model"),
    ),
    h("div", { class: "tiles" }, models.map(renderModelTile)),
    running,
  ];
}

/** These need the admin scope, and the page also renders without them. */
async function fetchUnfinishedJobs() {
  const response = session.key && (await getJson("admin/jobs").catch(() => null));
  return response?.jobs.filter((job) => job.kind === "train" && !job.finished_at) ?? [];
}

function renderModelTile({ model, task, version, report, problem }) {
  return h(
    "a",
    { class: "card tile", href: buildModelLink(model) },
    h(
      "div",
      { class: "row between" },
      h("h2", {}, model),
      problem ? renderBadge("bad", "Needs attention") : renderBadge("plain", `Version ${version}`),
    ),
    h("p", {}, TASKS[task]?.does ?? "Cannot be loaded"),
    report && renderMutedText(describeTrainingData(report)),
  );
}

function renderWelcome() {
  return [
    h(
      "div",
      { class: "welcome" },
      h("h1", {}, "Welcome to Factorline"),
      renderMutedText(
        "There is no model yet. Upload a file of examples, check how it is read, and Factorline learns from it.",
      ),
      h("a", { class: "button primary", href: "#/new" }, "Create your first model"),
    ),
    h(
      "div",
      { class: "tiles" },
      USE_CASES.map(([title, text]) => renderCard(title, renderMutedText(text))),
    ),
  ];
}
