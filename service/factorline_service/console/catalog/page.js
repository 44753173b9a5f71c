// Browse a model's labels or items, and edit them with no training.

import { buildAdminPath, getJson } from "../api.js";
import { setChildren, h } from "../dom.js";
import { TASKS, formatCount, formatNumber, formatTitle } from "../format.js";
import { renderCard, renderMutedText, renderRow, renderTable, renderScreenReaderText } from "../parts/blocks.js";
import { debounceInput } from "../parts/fields.js";
import { renderBadge, renderNotice } from "../parts/notice.js";
import { getEntryName } from "../parts/picker.js";
import { renderEmptyState, createLoader } from "../parts/states.js";
import { editEntry } from "./editor.js";

const PAGE_SIZE = 20;

const isDescribed = (entry) => entry.description || entry.synonyms?.length;

export async function renderCatalogPage(model) {
  const noun = TASKS[model.task].entry;
  const [list, outcome] = [h("div", { class: "stack catalog", tabindex: -1 }), h("div")];
  const load = createLoader(list);
  const search = h("input", {
    type: "search",
    "aria-label": `Search the ${noun}s`,
    placeholder: `Search the ${noun}s`,
    oninput: debounceInput(() => showOffset(0)),
  });
  let offset = 0;

  async function renderEntries() {
    const { total, entries } = await getJson(`${buildAdminPath(model.model)}/catalog`, {
      q: search.value,
      limit: PAGE_SIZE,
      offset,
    });
    if (!total) return renderEmptyState(`No ${noun} matches`, `Try fewer letters, or add it as a new ${noun}.`);
    const renderPageButton = (text, targetOffset) =>
      h(
        "button",
        {
          class: "small",
          disabled: targetOffset < 0 || targetOffset >= total,
          onclick: () => showOffset(targetOffset).then(() => list.focus()),
        },
        text,
      );
    const range = renderMutedText(
      `${formatNumber(offset + 1)} to ${formatNumber(offset + entries.length)} of ${formatCount(total, noun)}`,
    );
    return [
      renderTable(
        "Catalogue",
        [
          formatTitle(noun),
          entries.some(isDescribed) ? "Description" : renderScreenReaderText("Description"),
          renderScreenReaderText("Action"),
        ],
        entries.map(renderEntryRow),
        [2],
      ),
      h(
        "div",
        { class: "row between" },
        range,
        total > PAGE_SIZE &&
          renderRow(renderPageButton("Previous", offset - PAGE_SIZE), renderPageButton("Next", offset + PAGE_SIZE)),
      ),
    ];
  }

  function showOffset(newOffset) {
    offset = newOffset;
    return load(renderEntries);
  }

  function renderEntryRow(entry) {
    const details = [entry.id, "examples" in entry && formatCount(entry.examples, "example")]
      .filter(Boolean)
      .join(" · ");
    return [
      [
        h("strong", {}, getEntryName(entry)),
        " ",
        entry.hidden && renderBadge("warning", "Hidden"),
        h("small", {}, details),
      ],
      [
        h("div", { class: "excerpt" }, entry.description),
        entry.synonyms?.length > 0 && h("small", { class: "excerpt" }, `Also: ${entry.synonyms.join("; ")}`),
      ],
      h(
        "button",
        { class: "small", "aria-label": `Edit ${getEntryName(entry)}`, onclick: () => openEditor(entry) },
        "Edit",
      ),
    ];
  }

  async function openEditor(entry) {
    setChildren(outcome);
    if (!(await editEntry(model, entry))) return;
    setChildren(outcome, renderNotice("good", "Saved. The change is live."));
    await load(renderEntries);
    list.focus({ preventScroll: true });
  }

  setChildren(list, await renderEntries());
  return renderCard(
    null,
    h(
      "div",
      { class: "toolbar" },
      search,
      h("button", { class: "primary", onclick: () => openEditor(null) }, `Add ${noun}`),
    ),
    outcome,
    list,
  );
}
