// Poll one training job until it finishes.

import { getJson, postJson } from "../api.js";
import { setChildren, h } from "../dom.js";
import { formatTime, formatPercent } from "../format.js";
import { buildModelLink, reloadPage } from "../links.js";
import { renderCard, renderHeading, renderMutedText, renderRow } from "../parts/blocks.js";
import { showDialog } from "../parts/dialog.js";
import { renderNotes, renderNotice } from "../parts/notice.js";
import { renderLossPlot } from "../parts/plot.js";
import { renderEmptyState } from "../parts/states.js";
import { renderStateBadge } from "./history.js";
import { replaceOptionNames } from "./reading.js";

const POLL_MILLISECONDS = 700;

export async function renderJobPage(id, signal) {
  const path = `admin/jobs/${id}`;
  const first = await getJson(path);
  const [state, connectionWarning, step, notes, actions] = [
    h("span"),
    h("div"),
    h("div", { role: "status" }),
    h("div"),
    renderRow(),
  ];
  const progress = h("progress", { "aria-label": "Progress" });
  const progressText = h("span", { class: "muted" });
  const curve = renderCard();

  function cancelJob() {
    const body = h("p", {}, "Its uploads are discarded. Nothing else changes.");
    showDialog({
      title: "Cancel this training?",
      body,
      verb: "Cancel the training",
      dismiss: "Keep training",
      action: () => postJson(`${path}/cancel`),
    });
  }

  /** Only changed parts are rendered again, which preserves the focus and avoids repeated announcements. */
  function showJob(job, previousJob) {
    const hasChanged = (...names) =>
      names.some((name) => JSON.stringify(job[name]) !== JSON.stringify(previousJob?.[name]));
    progress.value = job.progress;
    progressText.textContent = formatPercent(job.progress);
    progress.hidden = progressText.hidden = Boolean(job.finished_at);
    if (hasChanged("state")) setChildren(state, renderStateBadge(job));
    if (hasChanged("finished_at"))
      setChildren(
        actions,
        job.finished_at
          ? renderNextSteps(job)
          : [h("button", { onclick: cancelJob }, "Cancel"), renderMutedText("It goes on if you leave this page.")],
      );
    if (hasChanged("state", "detail"))
      setChildren(step, job.finished_at ? renderOutcome(job) : renderMutedText(job.detail ?? "Waiting for its turn."));
    if (hasChanged("notices")) setChildren(notes, renderNotes(job.notices.map(replaceOptionNames)));
    if (hasChanged("curve"))
      setChildren(
        curve,
        renderLossPlot([{ name: "This training", losses: job.curve, style: "first" }]) || renderEmptyCurve(),
      );
    curve.hidden = Boolean(job.finished_at) && !job.curve.length;
  }

  async function pollJob(job) {
    while (!job.finished_at) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      if (signal.aborted) return;
      try {
        const latest = await getJson(path);
        showJob(latest, job);
        setChildren(connectionWarning);
        job = latest;
      } catch (error) {
        if (error.needsKey || error.status === 404) return signal.aborted || reloadPage();
        if (!connectionWarning.firstChild)
          setChildren(
            connectionWarning,
            renderNotice("warning", "The server is not answering. This page keeps trying."),
          );
      }
    }
  }

  showJob(first);
  pollJob(first);
  const status = renderCard(
    null,
    h("div", { class: "row between" }, state, progressText),
    progress,
    step,
    connectionWarning,
    notes,
    actions,
  );
  const subtitle = `Started ${formatTime(first.created_at)}`;
  return [renderHeading(`Training “${first.model}”`, subtitle), h("div", { class: "columns" }, status, curve)];
}

const renderEmptyCurve = () =>
  renderEmptyState("The learning curve appears here", "It starts once the files have been read.");

function renderOutcome({ state, version, detail }) {
  const [tone, headline] = {
    succeeded: ["good", `Version ${version} is live.`],
    rejected: ["warning", `Version ${version} is kept, but has not gone live.`],
    failed: ["bad", "The training failed, and nothing has changed."],
    cancelled: ["plain", "The training was cancelled, and nothing has changed."],
  }[state];
  return renderNotice(
    tone,
    h("strong", {}, headline),
    state !== "cancelled" && h("p", {}, replaceOptionNames(detail ?? "")),
  );
}

function renderNextSteps({ state, model, version }) {
  const renderLink = (href, text, kind = "") => h("a", { class: `button ${kind}`, href }, text);
  if (!version) return h("button", { onclick: () => history.back() }, "Go back");
  const metricsLink = renderLink(buildModelLink(model, "versions"), "See its figures");
  return state === "succeeded" ? [renderLink(buildModelLink(model), "Try it", "primary"), metricsLink] : metricsLink;
}
