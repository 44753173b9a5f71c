// Issue and revoke keys, so that nobody but the admin needs the admin token.

import { getJson, postJson, deleteResource } from "./api.js";
import { setChildren, h } from "./dom.js";
import { formatTime } from "./format.js";
import {
  renderCard,
  renderHeading,
  renderMutedText,
  renderRow,
  renderTable,
  renderScreenReaderText,
} from "./parts/blocks.js";
import { showDialog } from "./parts/dialog.js";
import { renderField, renderSelect } from "./parts/fields.js";
import { renderNotice } from "./parts/notice.js";
import { createActionHandler } from "./parts/states.js";

const SCOPES = {
  feedback: "Use and correct models",
  predict: "Only use models",
  metrics: "Only read metrics",
  admin: "Do everything",
};

export async function renderKeysPage() {
  const list = h("div", { class: "keys" });
  const outcome = h("div", { class: "stack" });
  const name = h("input", { required: true, maxlength: 100, autocomplete: "off" });
  const scope = renderSelect({}, Object.entries(SCOPES));
  const days = h("input", { type: "number", min: 1, placeholder: "No end" });
  const button = h("button", { class: "primary" }, "Issue key");

  async function refreshKeys() {
    const { keys } = await getJson("admin/keys");
    const rows = keys.map((key) => [
      key.name,
      SCOPES[key.scope],
      key.expires_at ? formatTime(key.expires_at) : "Never",
      h("button", { class: "small", "aria-label": `Revoke ${key.name}`, onclick: () => revokeKey(key) }, "Revoke"),
    ]);
    setChildren(
      list,
      keys.length
        ? renderTable("Keys", ["For", "May", "Expires", renderScreenReaderText("Action")], rows, [3])
        : renderMutedText("No key has been issued yet."),
    );
  }

  async function issueKey() {
    const key = await postJson("admin/keys", {
      name: name.value,
      scope: scope.value,
      expires_in_days: Number(days.value) || null,
    });
    form.reset();
    await refreshKeys();
    const token = h("input", { readonly: true, value: key.token, onfocus: () => token.select() });
    return [
      renderNotice("good", "Copy the key now. It is never shown again."),
      renderField(`Key for ${key.name}`, token),
    ];
  }

  function revokeKey(key) {
    const action = () => deleteResource(`admin/keys/${encodeURIComponent(key.id)}`).then(refreshKeys);
    showDialog({
      title: `Revoke the key for ${key.name}?`,
      body: h("p", {}, "It stops working at once."),
      verb: "Revoke",
      action,
    });
  }

  const fields = h(
    "div",
    { class: "fields" },
    renderField("Who it is for", name),
    renderField("What it allows", scope),
    renderField("Days until it expires", days),
  );
  const form = h(
    "form",
    { class: "stack", onsubmit: createActionHandler(button, outcome, issueKey) },
    fields,
    renderRow(button),
    outcome,
  );
  await refreshKeys();
  return [
    renderHeading("Keys", "Give each person or program a key of its own."),
    renderCard("New key", form),
    renderCard("Issued keys", list),
  ];
}
