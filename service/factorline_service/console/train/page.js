// The pages on which an admin starts a training: for a new model, and for one that exists.

import { buildAdminPath, getJson } from "../api.js";
import { h } from "../dom.js";
import { renderCard, renderHeading, renderMutedText } from "../parts/blocks.js";
import { renderTrainingForm } from "./form.js";
import { renderJobTable } from "./history.js";
import { renderScheduleCard } from "./schedule.js";

export async function renderNewModelPage() {
  await getJson("admin/jobs", { limit: 1 }); // Asks for the token now, and not after a long upload.
  return [
    renderHeading("New model", "Upload your files, check how they are read, then train."),
    renderTrainingForm(null),
  ];
}

export async function renderTrainingPage(model) {
  const [{ jobs }, schedule] = await Promise.all([
    getJson("admin/jobs", { model: model.model, limit: 10 }),
    getJson(`${buildAdminPath(model.model)}/schedule`),
  ]);
  const trainings = jobs.filter((job) => job.kind === "train");
  const history = renderCard(
    "Recent trainings",
    trainings.length ? renderJobTable(trainings) : renderMutedText("There are none on record."),
  );
  return [renderTrainingForm(model), h("div", { class: "columns" }, renderScheduleCard(schedule), history)];
}
