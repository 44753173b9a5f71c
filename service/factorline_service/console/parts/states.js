// The empty, loading and error states of a page.

import { setChildren, h } from "../dom.js";
import { signIn, describeAuthError, runWithKey } from "../sign-in.js";
import { renderNotice } from "./notice.js";

export const renderLoading = (text) => h("p", { class: "loading", role: "status" }, text);

export const renderEmptyState = (title, text, ...actions) =>
  h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text), actions);

/** For a page that could not be loaded. */
export function renderFailure(error, retry) {
  if (error.needsKey) {
    const onclick = async () => (await signIn(describeAuthError(error))) && retry();
    const button = h("button", { class: "primary", onclick }, "Sign in");
    return h(
      "div",
      { class: "locked" },
      renderEmptyState("Sign in to see this page", describeAuthError(error), button),
    );
  }
  const message = h("span", { role: "alert" }, error.message);
  return renderEmptyState("This page could not be loaded", message, h("button", { onclick: retry }, "Try again"));
}

/** A function that shows in `area` what `load` returns, or why it failed. Only its latest call counts. */
export function createLoader(area, loadingText) {
  let latest;
  return async (load) => {
    const call = (latest = Symbol());
    if (loadingText) setChildren(area, renderLoading(loadingText));
    const content = await runWithKey(load).catch((error) => renderNotice("bad", error.message));
    if (call === latest) setChildren(area, content);
  };
}

/** An event handler that runs `action` once at a time, with `button` busy, and shows its outcome in `area`. */
export function createActionHandler(button, area, action) {
  return async (event) => {
    event?.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await createLoader(setChildren(area))(action);
    button.ariaBusy = null;
  };
}
