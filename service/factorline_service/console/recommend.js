// Recommend for a known user, a hand-picked history, or both.

import { buildModelPath, postJson } from "./api.js";
import { fetchNames } from "./catalog/names.js";
import { setChildren, h } from "./dom.js";

import { renderCard, renderChip, renderMutedText, renderRow } from "./parts/blocks.js";
import { renderField } from "./parts/fields.js";
import { renderBadge, renderIgnoredNotice } from "./parts/notice.js";
import { getEntryName, renderPicker } from "./parts/picker.js";
import { renderEmptyState, createLoader } from "./parts/states.js";

const MAX_REASONS = 3;

export function renderRecommendPage({ model }) {
  const history = new Map();
  const chips = renderRow();
  const user = h("input", { autocomplete: "off" });
  const results = h("section", { class: "card stack", "aria-label": "Recommendations", "aria-live": "polite" });
  const load = createLoader(results, "Ranking…");

  function requestRecommendations(event) {
    event?.preventDefault();
    setChildren(
      chips,
      [...history].map(([id, name]) => renderChip(name, () => history.delete(id) && requestRecommendations())),
    );
    const body = { user: user.value || null, history: [...history.keys()], explain: true };
    load(async () => {
      const response = await postJson(`${buildModelPath(model)}/recommend`, body);
      const ids = response.items.flatMap((item) => [item, ...listReasons(item)]).map(({ id }) => id);
      return renderRanking(response, await fetchNames(model, ids));
    });
  }

  function addToHistory(entry) {
    history.set(entry.id, getEntryName(entry));
    requestRecommendations();
  }

  const form = h(
    "form",
    { class: "stack", onsubmit: requestRecommendations },
    renderField("User", user, "An id from the training data. Leave it blank for a newcomer."),
    renderPicker(model, "Items they liked", addToHistory),
    chips,
    renderRow(h("button", { class: "primary" }, "Recommend")),
  );
  setChildren(results, renderEmptyState("Recommendations appear here", "Name a user, pick a few items, or both."));
  return h("div", { class: "columns" }, renderCard(null, form), results);
}

const listReasons = (item) => item.evidence?.items.slice(0, MAX_REASONS) ?? [];

function renderRanking({ source, items, ignored }, name) {
  if (!items.length) return renderEmptyState("Nothing is left to recommend", "This user has seen every item.");
  const personal = source === "personal";
  return [
    h(
      "div",
      { class: "row between" },
      h("h2", {}, "Recommendations"),
      personal ? renderBadge("good", "Personal") : renderBadge("plain", "Popular"),
    ),
    !personal && renderMutedText("Nothing is known about this user, so these are the items that most people like."),
    renderIgnoredNotice(ignored),
    h(
      "ol",
      { class: "ranking numbered" },
      items.map((item) => renderItemRow(item, name)),
    ),
  ];
}

function renderItemRow(item, name) {
  const because = listReasons(item).map(({ id }) => name(id));
  const [kind, score] = [(item.affinity ?? null) === null ? "Score" : "Rating", item.score.toFixed(2)];
  return h(
    "li",
    {},
    h(
      "div",
      {},
      h(
        "div",
        { class: "line" },
        h("strong", {}, name(item.id)),
        h("span", { class: "score muted" }, `${kind} ${score}`),
      ),
      h(
        "small",
        {},
        [name(item.id) !== item.id && item.id, because.length && `Because of ${because.join("; ")}`]
          .filter(Boolean)
          .join(" · "),
      ),
    ),
  );
}
