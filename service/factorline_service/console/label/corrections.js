// Record the reviewer's decisions on one document's labels, and send them as feedback.

import { buildModelPath, postJson } from "../api.js";
import { setChildren, h, createSvg, createUniqueId } from "../dom.js";
import { renderChoice } from "../parts/fields.js";
import { renderNotice } from "../parts/notice.js";
import { createActionHandler } from "../parts/states.js";

const DECISIONS = {
  accepted: { verb: "Accept", icon: "M3 8.5l3.5 3.5L13 4.5" },
  rejected: { verb: "Reject", icon: "M4 4l8 8M12 4l-8 8" },
};

export function createFeedbackForm(model, text) {
  const decisions = new Map();
  const toggles = [];
  const outcome = h("div");
  const summary = h("span", { class: "muted", role: "status" });
  const sendButton = h("button", { class: "primary" }, "Send corrections");
  const complete = renderChoice(
    { type: "checkbox", onchange: () => setDecisions([]) },
    "Only the accepted labels apply",
    "The model learns more from a text when it knows all its labels.",
  );
  const listLabels = (expectedDecision) =>
    [...decisions.keys()].filter((label) => decisions.get(label) === expectedDecision);
  let idempotencyKey; // It changes with the decisions, so a retry after a lost response counts once.

  function setDecisions(labels, decision) {
    for (const label of labels) decisions.set(label, decision);
    idempotencyKey = createUniqueId();
    for (const toggle of toggles) toggle.button.ariaPressed = String(decisions.get(toggle.label) === toggle.decision);
    const [accepted, rejected] = [listLabels("accepted").length, listLabels("rejected").length];
    complete.hidden = !accepted;
    sendButton.disabled = !accepted && !rejected;
    summary.textContent = sendButton.disabled
      ? "Accept or reject labels to teach the model."
      : `${accepted} accepted, ${rejected} rejected`;
    setChildren(outcome);
  }

  function renderToggle(label, name, decision) {
    const { verb, icon } = DECISIONS[decision];
    const onclick = () => setDecisions([label], decisions.get(label) === decision ? null : decision);
    const attributes = {
      class: `decision ${decision}`,
      title: verb,
      "aria-label": `${verb} ${name}`,
      "aria-pressed": "false",
      onclick,
    };
    const button = h(
      "button",
      attributes,
      createSvg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, createSvg("path", { d: icon })),
    );
    toggles.push({ label, decision, button });
    return button;
  }

  async function submitFeedback() {
    const [accepted, rejected] = [listLabels("accepted"), listLabels("rejected")];
    const example =
      accepted.length && complete.control.checked ? { text, labels: accepted } : { text, accepted, rejected };
    await postJson(
      `${buildModelPath(model)}/feedback`,
      { examples: [example] },
      { headers: { "Idempotency-Key": idempotencyKey } },
    );
    return renderNotice("good", "Saved. The model learns from your corrections at its next training.");
  }

  sendButton.addEventListener("click", createActionHandler(sendButton, outcome, submitFeedback));
  setDecisions([]);
  return {
    element: [complete, h("div", { class: "row between footer" }, summary, sendButton), outcome],
    buttons: (label, name) =>
      h(
        "div",
        { class: "decisions" },
        Object.keys(DECISIONS).map((decision) => renderToggle(label, name, decision)),
      ),
    accept: (labels) => setDecisions(labels, "accepted"),
    acceptUndecided: (labels) =>
      setDecisions(
        labels.filter((label) => !decisions.get(label)),
        "accepted",
      ),
  };
}
