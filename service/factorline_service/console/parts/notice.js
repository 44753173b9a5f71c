// Short messages. A tone is "good", "bad", "warning" or "plain".

import { h } from "../dom.js";

export const renderNotice = (tone, ...content) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, content);

export const renderBadge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

export const renderIgnoredNotice = (ignored) =>
  ignored.length > 0 && renderNotice("warning", `The model does not know, and left out: ${ignored.join(", ")}.`);

/** What a training, or the reading of a file, decided or warned about. */
export const renderNotes = (notes = []) =>
  notes.length > 0 &&
  h(
    "ul",
    { class: "notes" },
    notes.map((note) => h("li", {}, note)),
  );
