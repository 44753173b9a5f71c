// How the server will read the chosen files.

import { h } from "../dom.js";
import { formatCount, formatNumber, formatTitle } from "../format.js";
import { renderMutedText, renderTable } from "../parts/blocks.js";
import { renderBadge, renderNotes } from "../parts/notice.js";
import { replaceOptionNames } from "./reading.js";
import { getRoleTitle } from "./uploads.js";

export function renderPreview({ files, counts, notes }) {
  const nonZeroCounts = Object.entries(counts).filter(([, amount]) => amount > 0);
  return [
    h("h2", {}, "How your files are read"),
    h(
      "dl",
      { class: "facts" },
      nonZeroCounts.map(([name, amount]) =>
        h("div", {}, h("dt", {}, formatTitle(name)), h("dd", {}, formatNumber(amount))),
      ),
    ),
    renderNotes(notes.map(replaceOptionNames)),
    files.map(renderFileSample),
  ];
}

function renderFileSample({ name, role, rows, columns, sample }) {
  const renderHeader = (column) => [
    h("div", {}, column.name),
    column.role === "unused" ? renderBadge("plain", "unused") : renderBadge("good", `as ${column.role}`),
  ];
  const renderCells = (values) => columns.map((column) => h("div", { class: "excerpt" }, values[column.name]));
  return h(
    "section",
    { class: "sample" },
    h("h3", {}, name),
    renderMutedText(`${getRoleTitle(role)} · ${formatCount(rows, "row")}`),
    renderTable(`The first rows of ${name}`, columns.map(renderHeader), sample.map(renderCells)),
  );
}
