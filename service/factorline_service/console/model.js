// The frame around one model's pages. Each tab's code is fetched when it is first opened.

import { getJson, buildModelPath } from "./api.js";
import { h } from "./dom.js";
import { TASKS, describeTrainingData } from "./format.js";
import { buildModelLink, reloadPage } from "./links.js";
import { renderHeading } from "./parts/blocks.js";
import { renderNotice } from "./parts/notice.js";
import { renderFailure } from "./parts/states.js";

const TASK_PAGES = {
  label: async (model) => (await import("./label/page.js")).renderLabelPage(model),
  recommend: async (model) => (await import("./recommend.js")).renderRecommendPage(model),
  predict: async (model) => (await import("./score.js")).renderScorePage(model),
};
const renderVersionsTab = async (model) => (await import("./versions/page.js")).renderVersionsPage(model);
const renderTrainingTab = async (model) => (await import("./train/page.js")).renderTrainingPage(model);
const renderCatalogTab = async (model) => (await import("./catalog/page.js")).renderCatalogPage(model);

export async function renderModelPage(name, tabPath) {
  const model = await getJson(buildModelPath(name));
  const task = TASKS[model.task];
  const tabs = [
    task && { path: "", title: task.verb, page: TASK_PAGES[model.task] },
    task?.entry && { path: "catalog", title: "Catalogue", page: renderCatalogTab },
    { path: "training", title: "Training", page: renderTrainingTab },
    { path: "versions", title: "Versions", page: renderVersionsTab },
  ].filter(Boolean);
  const activeTab = tabs.find((tab) => tab.path === tabPath) ?? tabs[0];
  const renderTabLink = (tab) =>
    h("a", { href: buildModelLink(name, tab.path), "aria-current": tab === activeTab && "page" }, tab.title);
  return [
    renderHeading(name, task && `Version ${model.version} · ${describeTrainingData(model.report)}`),
    h("nav", { class: "tabs", "aria-label": "This model" }, tabs.map(renderTabLink)),
    model.problem && renderNotice("bad", model.problem),
    await activeTab.page(model).catch((error) => renderFailure(error, reloadPage)),
  ];
}
