// A table of recent jobs.

import { h } from "../dom.js";
import { formatTime } from "../format.js";
import { buildJobLink } from "../links.js";
import { renderTable } from "../parts/blocks.js";
import { renderBadge } from "../parts/notice.js";

const STATES = {
  queued: ["plain", "Waiting"],
  running: ["warning", "Running"],
  succeeded: ["good", "Succeeded"],
  rejected: ["warning", "Held back"],
  failed: ["bad", "Failed"],
  cancelled: ["plain", "Cancelled"],
};

export const renderStateBadge = (job) => renderBadge(...STATES[job.state]);

export function renderJobTable(jobs, { withModel = false } = {}) {
  const rows = jobs.map((job) => [
    h("a", { href: buildJobLink(job.job) }, formatTime(job.created_at)),
    withModel ? job.model : (job.version ?? "–"),
    renderStateBadge(job),
  ]);
  return renderTable("Trainings", ["Started", withModel ? "Model" : "Version", "State"], rows);
}
