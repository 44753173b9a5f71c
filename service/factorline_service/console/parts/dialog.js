// A modal confirmation dialog. The browser traps the focus in it, closes it on Escape and restores the focus.

import { setChildren, h, createUniqueId } from "../dom.js";
import { renderNotice } from "./notice.js";

/** Resolves to true once `action` has succeeded, or to false if the user cancels. Errors show in the dialog. */
export function showDialog({ title, body, verb, action, dismiss = "Cancel" }) {
  const id = createUniqueId();
  const outcome = h("div");
  const confirmButton = h("button", { class: "primary" }, verb);
  const dismissButton = h("button", { type: "button", onclick: () => dialog.close() }, dismiss);
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h("h2", { id }, title),
    body,
    outcome,
    h("div", { class: "row end" }, dismissButton, confirmButton),
  );
  const dialog = h("dialog", { "aria-labelledby": id }, form);

  async function onsubmit(event) {
    event.preventDefault();
    if (confirmButton.ariaBusy) return;
    confirmButton.ariaBusy = "true";
    try {
      await action();
      dialog.close("done");
    } catch (error) {
      setChildren(outcome, renderNotice("bad", error.message));
    } finally {
      confirmButton.ariaBusy = null;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
