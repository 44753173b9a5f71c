// A line plot as inline SVG, with its numbers in a table for screen readers.

import { h, createSvg } from "../dom.js";
import { formatNumber, formatPercent } from "../format.js";
import { renderCaption, renderTable } from "./blocks.js";

const [WIDTH, HEIGHT] = [420, 250];
const [LEFT, RIGHT, TOP, BOTTOM] = [62, WIDTH - 20, 12, HEIGHT - 42];

export const createFractionAxis = (label) => ({ label, ticks: [0, 0.25, 0.5, 0.75, 1], format: formatPercent });

/** An axis with round ticks that cover `values`, no closer together than `resolution`. */
export function createAxis(label, values, resolution = 0) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const minStep = Math.max((high - low || Math.abs(high) || 1) / 4, resolution);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return { label, ticks: Array.from({ length }, (_, index) => (first + index) * step), format: formatNumber };
}

/**
 * Each of `lines` is `{name, points: [[x, y]], style}`, where `style` holds the classes of plots.css:
 * a colour (`first`, `second` or `guide`) and perhaps `dashed` or `dots`. The first is on top.
 */
export function renderPlot({ title, help, x, y, lines }) {
  const [toX, toY] = [createScale(x, LEFT, RIGHT), createScale(y, BOTTOM, TOP)];
  const drawing = createSvg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    y.ticks.map((tick) => [
      createSvg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: toY(tick), y2: toY(tick) }),
      createSvg("text", { x: LEFT - 8, y: toY(tick) + 4, class: "before" }, y.format(tick)),
    ]),
    x.ticks.map((tick) => createSvg("text", { x: toX(tick), y: BOTTOM + 18 }, x.format(tick))),
    createSvg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 5 }, x.label),
    createSvg("text", { transform: `translate(11 ${(TOP + BOTTOM) / 2}) rotate(-90)` }, y.label),
    lines.toReversed().map(({ points, style }) =>
      renderLine(
        style,
        points.map(([xValue, yValue]) => [toX(xValue), toY(yValue)]),
      ),
    ),
  );
  const renderLegendItem = ({ name, style }) =>
    h(
      "li",
      {},
      createSvg(
        "svg",
        { viewBox: "0 0 24 10", "aria-hidden": "true" },
        renderLine(style.replace("dots", ""), [
          [1, 5],
          [23, 5],
        ]),
      ),
      name,
    );
  const rows = lines.flatMap(({ name, points }) =>
    points.map(([xValue, yValue]) => [name, x.format(xValue), y.format(yValue)]),
  );
  return h(
    "figure",
    { class: "plot" },
    h("figcaption", {}, renderCaption(title, help)),
    drawing,
    lines.length > 1 && h("ul", { class: "legend" }, lines.map(renderLegendItem)),
    h(
      "details",
      {},
      h("summary", {}, "Show the numbers"),
      renderTable(title, ["Line", x.label, y.label], rows, [1, 2]),
    ),
  );
}

/** The loss after each step of one or more trainings, given as `{name, losses, style}`. */
export function renderLossPlot(trainings) {
  const lines = trainings.map(({ name, losses, style }) => ({
    name,
    style: losses.length > 40 ? style : `${style} dots`,
    points: losses.map((loss, index) => [index + 1, loss]).filter(([, loss]) => Number.isFinite(loss)),
  }));
  const points = lines.flatMap((line) => line.points);
  return (
    points.length > 0 &&
    renderPlot({
      title: "Learning curve",
      help: "The error on examples that were set aside. Lower is better.",
      x: createAxis(
        "Round of training",
        points.map(([epoch]) => epoch),
        1,
      ),
      y: createAxis(
        "Validation loss",
        points.map(([, loss]) => loss),
      ),
      lines,
    })
  );
}

function createScale({ ticks }, from, to) {
  return (value) => from + ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (to - from);
}

function renderLine(style, points) {
  const dots = style.includes("dots") && points.map(([cx, cy]) => createSvg("circle", { cx, cy, r: 3 }));
  return createSvg("g", { class: style }, createSvg("polyline", { points: points.join(" ") }), dots);
}
