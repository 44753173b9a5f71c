"""Plot the labelling metrics as SVG, with a row for each data set and a point for each system."""

from collections.abc import Callable
from html import escape
from math import log10

from benchmarks.page import get_metric
from benchmarks.parts.label import SYSTEMS
from benchmarks.results import ResultStore

COLOURS = {"factorline": "#0f766e", "omikuji": "#d97706", "fasttext": "#7c3aed"}
LEFT = 110
TOP = 60
PANEL = 320
GAP = 40
ROW = 26
PANELS: list[tuple[str, str, list[float], Callable[[float], float]]] = [
    ("ndcg@5", "nDCG@5 (more is better)", [0, 0.25, 0.5, 0.75, 1], lambda score: score),
    ("train_s", "Seconds to train (less is better)", [1, 3, 10, 30, 100], lambda seconds: log10(seconds / 0.7) / 2.5),
]


def plot_labelling(results: ResultStore) -> str:
    sets = results.read("label")
    bottom = TOP + ROW * len(sets)
    width = LEFT + 2 * (PANEL + GAP)
    marks = [f'<rect width="{width}" height="{bottom + 25}" fill="white"/>']
    for index, (system, title) in enumerate(SYSTEMS.items()):
        marks += [_draw_point(LEFT + 110 * index, 14, system), _draw_text(LEFT + 110 * index + 10, 18, title, "start")]
    marks += [_draw_text(LEFT - 10, TOP + ROW * row + 17, name, "end") for row, name in enumerate(sets)]
    for index, (key, title, ticks, to_fraction) in enumerate(PANELS):
        left = LEFT + index * (PANEL + GAP)
        marks.append(_draw_text(left + PANEL / 2, TOP - 12, title))
        for tick in ticks:
            x = left + PANEL * to_fraction(tick)
            marks += [f'<path d="M{x:.0f} {TOP}V{bottom}" stroke="#ddd"/>', _draw_text(x, bottom + 16, f"{tick:g}")]
        for row, systems in enumerate(sets.values()):
            values = {system: get_metric(systems, system, key) for system in reversed(SYSTEMS)}
            y = TOP + ROW * (row + 0.5)
            marks.append(f'<path d="M{left} {y:.0f}h{PANEL}" stroke="#eee"/>')
            marks += [
                _draw_point(left + PANEL * to_fraction(value), y, system) for system, value in values.items() if value
            ]
    size = f'width="{width}" height="{bottom + 25}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">', *marks, "</svg>\n"]
    )


def _draw_point(x: float, y: float, system: str) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5" fill="{COLOURS[system]}" stroke="white"/>'


def _draw_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'
