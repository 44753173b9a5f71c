// Resolve the item ids in a response to display names.

import { getJson, buildModelPath } from "../api.js";
import { getEntryName } from "../parts/picker.js";

/** A function from each of `ids` to its name. */
export async function fetchNames(model, ids) {
  const query = [...new Set(ids)].map((id) => ["id", id]);
  const { entries } = await getJson(`${buildModelPath(model)}/catalog`, [...query, ["limit", query.length || 1]]);
  const names = new Map(entries.map((entry) => [entry.id, getEntryName(entry)]));
  return (id) => names.get(id) ?? id;
}
