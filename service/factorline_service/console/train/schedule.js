// The form for a model's retraining schedule.

import { buildAdminPath, putJson } from "../api.js";
import { setChildren, h } from "../dom.js";
import { formatCount, formatTime } from "../format.js";
import { renderCard, renderMutedText, renderRow } from "../parts/blocks.js";
import { renderChoice, renderField } from "../parts/fields.js";
import { renderNotice } from "../parts/notice.js";
import { createActionHandler } from "../parts/states.js";

export function renderScheduleCard(schedule) {
  const hours = h("input", { type: "number", min: 0.01, step: "any", placeholder: "Off", value: schedule.every_hours });
  const examples = h("input", { type: "number", min: 1, placeholder: "Off", value: schedule.after_examples });
  const keep = h("input", { type: "number", min: 0, required: true, value: schedule.keep });
  const paused = renderChoice(
    { type: "checkbox", checked: schedule.paused },
    "Paused",
    "A rollback pauses the schedule until you clear this.",
  );
  const [statusText, outcome] = [renderMutedText(describeSchedule(schedule)), h("div")];
  const button = h("button", {}, "Save the schedule");

  /** A rollback may have paused it since this page was opened, and only clearing the box may undo that. */
  async function saveSchedule() {
    schedule = await putJson(`${buildAdminPath(schedule.model)}/schedule`, {
      every_hours: Number(hours.value) || null,
      after_examples: Number(examples.value) || null,
      keep: Number(keep.value),
      ...(paused.control.checked !== schedule.paused && { paused: paused.control.checked }),
    });
    paused.control.checked = schedule.paused;
    setChildren(statusText, describeSchedule(schedule));
    return renderNotice("good", "The schedule is saved.");
  }

  const fields = h(
    "div",
    { class: "fields" },
    renderField("Hours between trainings", hours),
    renderField("Or after this many corrections", examples),
    renderField("Old versions to keep", keep, "While this is on, older ones are deleted."),
  );
  return renderCard(
    "Automatic retraining",
    statusText,
    h(
      "form",
      { class: "stack", onsubmit: createActionHandler(button, outcome, saveSchedule) },
      fields,
      paused,
      renderRow(button),
      outcome,
    ),
  );
}

function describeSchedule({ every_hours, after_examples, paused, next_at, new_examples, misses, not_before }) {
  const state = !every_hours && !after_examples ? "Off." : paused ? "Paused." : "On.";
  return [
    state,
    `${formatCount(new_examples, "new correction")} since the last training.`,
    next_at && `The next is due ${formatTime(next_at)}.`,
    misses > 0 && not_before && `The last one did not go live, so none starts before ${formatTime(not_before)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
