// The building blocks of pages.

import { h } from "../dom.js";

export const renderHeading = (title, subtitle, ...actions) =>
  h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, subtitle)), actions);

export const renderCard = (title, ...content) =>
  h("section", { class: "card stack" }, title && h("h2", {}, title), content);

export const renderCaption = (title, help) => h("div", {}, h("h2", {}, title), h("small", {}, help));

export const renderRow = (...content) => h("div", { class: "row" }, content);

export const renderMutedText = (...content) => h("p", { class: "muted" }, content);

/** A table that scrolls sideways on a narrow screen. `numeric` lists the positions of the columns of numbers. */
export function renderTable(name, headers, rows, numeric = []) {
  const renderCells = (tag, values) =>
    values.map((value, index) =>
      h(tag, { scope: tag === "th" && "col", class: numeric.includes(index) && "numeric" }, value),
    );
  const head = h("thead", {}, h("tr", {}, renderCells("th", headers)));
  const body = h(
    "tbody",
    {},
    rows.map((values) => h("tr", {}, renderCells("td", values))),
  );
  return h("div", { class: "scrolling" }, h("table", { "aria-label": name }, head, body));
}

/** A bar from 0 to 1, with a tick at `mark`. The number always stands beside it, so screen readers skip it. */
export function renderBar(fraction, mark) {
  const element = h("div", { class: "bar", "aria-hidden": "true" }, h("span"), mark !== undefined && h("i"));
  element.style.setProperty("--share", fraction);
  element.style.setProperty("--mark", mark ?? 0);
  return element;
}

/** A list of named bars. Each of `entries` has a `name`, a `text` for its value, a `fraction`, and may be `muted`. */
export function renderBarList(label, entries) {
  const renderEntry = ({ name, text, fraction, muted }) => {
    const line = h("div", { class: "line" }, h("strong", {}, name), h("span", { class: "score" }, text));
    return h("li", { class: muted && "below" }, h("div", {}, line, renderBar(fraction)));
  };
  return h("ul", { class: "ranking", "aria-label": label }, entries.map(renderEntry));
}

export const renderChip = (text, onclick) =>
  h("span", { class: "chip" }, text, h("button", { type: "button", "aria-label": `Remove ${text}`, onclick }, "×"));

export const renderScreenReaderText = (text) => h("span", { class: "unseen" }, text);
