// The sign-in dialog, which any page can open to request a key.

import { ApiError, getJson, session } from "./api.js";
import { h } from "./dom.js";
import { showDialog } from "./parts/dialog.js";
import { renderField } from "./parts/fields.js";

/** Resolves to whether the user signed in. */
export function signIn(reason = "Sign in to send corrections or to manage models.") {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const hint = "Ask your admin for a key. The admin token is in the file admin-token in the server's home folder.";
  return showDialog({
    title: "Sign in",
    body: [h("p", {}, reason), renderField("Key or admin token", input, hint)],
    verb: "Sign in",
    async action() {
      const key = input.value.trim();
      if (!(await isKnownKey(key)))
        throw new ApiError(0, "The server does not know this key. Check that you copied all of it.");
      session.key = key;
    },
  });
}

/** Run `action`. If the server requires a key, prompt for one and retry, so that no input is lost. */
export async function runWithKey(action) {
  try {
    return await action();
  } catch (error) {
    if (!error.needsKey) throw error;
    if (await signIn(describeAuthError(error))) return runWithKey(action);
    throw new ApiError(0, "Nothing was sent, because this needs a key.");
  }
}

export function describeAuthError(error) {
  if (error.status === 403) return error.message;
  return session.key ? "Your key is no longer valid." : "This needs a key or the admin token.";
}

/** For a valid key without the admin scope, the server responds with 403, not 401. */
async function isKnownKey(key) {
  if (/[^ -~]/.test(key)) return false; // It could not be sent in a header.
  try {
    await getJson("admin/jobs", { limit: 1 }, { key });
    return true;
  } catch (error) {
    if (!error.needsKey) throw error;
    return error.status === 403;
  }
}
