// Search a model's catalogue and pick an entry, with the keys of an ARIA combobox.

import { getJson, buildModelPath } from "../api.js";
import { setChildren, h, createUniqueId } from "../dom.js";
import { debounceInput, renderField } from "./fields.js";

const MAX_MATCHES = 8;

export const getEntryName = (entry) => entry.name || entry.id;

export function renderPicker(model, label, onSelect) {
  const list = h("ul", { id: createUniqueId(), role: "listbox", "aria-label": "Matches", hidden: true });
  const status = h("small", { role: "status" });
  const input = h("input", {
    role: "combobox",
    placeholder: "Search the catalogue",
    autocomplete: "off",
    "aria-autocomplete": "list",
    "aria-controls": list.id,
    "aria-expanded": "false",
    oninput: debounceInput(searchCatalog),
    onblur: () => showMatches([]),
    onkeydown,
  });
  let entries = [];
  let activeIndex = 0;

  async function searchCatalog() {
    const query = input.value;
    try {
      const matches = query.trim()
        ? (await getJson(`${buildModelPath(model)}/catalog`, { q: query.trim(), limit: MAX_MATCHES })).entries
        : null;
      if (query !== input.value) return;
      status.textContent = matches?.length === 0 ? "Nothing in the catalogue matches." : "";
      showMatches(document.activeElement === input ? (matches ?? []) : []);
    } catch (error) {
      status.textContent = error.message;
    }
  }

  function showMatches(matches, index = 0) {
    [entries, activeIndex] = [matches, index];
    setChildren(list, entries.map(renderOption));
    list.hidden = !entries.length;
    input.ariaExpanded = String(!list.hidden);
    input.setAttribute("aria-activedescendant", list.children[activeIndex]?.id ?? "");
    list.children[activeIndex]?.scrollIntoView({ block: "nearest" });
  }

  function renderOption(entry, index) {
    const onmousedown = (event) => event.preventDefault(); // The focus stays in the input.
    return h(
      "li",
      {
        id: `${list.id}-${index}`,
        role: "option",
        "aria-selected": String(index === activeIndex),
        onmousedown,
        onclick: () => selectEntry(entry),
      },
      getEntryName(entry),
      getEntryName(entry) !== entry.id && h("small", {}, entry.id),
    );
  }

  function selectEntry(entry) {
    input.value = "";
    showMatches([]);
    onSelect(entry);
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter" || event.key === "Escape")) return;
    event.preventDefault();
    if (event.key === "Escape") showMatches([]);
    else if (!entries.length) searchCatalog();
    else if (step) showMatches(entries, (activeIndex + step + entries.length) % entries.length);
    else selectEntry(entries[activeIndex]);
  }

  return h("div", { class: "picker" }, renderField(label, input), list, status);
}
