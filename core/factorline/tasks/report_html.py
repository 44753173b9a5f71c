"""Render a report as HTML for a notebook. The renderer goes by the shape of each field, so it serves all tasks."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

_MAX_ROW_COUNT = 20
_MAX_TEXT_LENGTH = 1000
_EXPANDED_FIELDS = ("baselines", "rating", "confusion_matrix", "importance", "weakest")
"""Shown after the metrics. Any other structured field is collapsed."""
_SIZE_FIELDS = ("rows", "documents")
_LEFT_ALIGNED = 'style="text-align:left"'


class DisplayableReport(dict[str, Any]):
    """A report, which is an ordinary dictionary except that a notebook displays it as tables."""

    def _repr_html_(self) -> str:
        return render_report(self)


def render_report(report: Mapping[str, Any]) -> str:
    """Return `report` as an HTML fragment, in which all of its keys and values are escaped."""
    metrics = _flatten_mapping(report.get("metrics", {}))
    # A baseline is a field with the structure of `metrics`, such as `constant` or `popular`.
    baselines = {
        name: _flatten_mapping(value)
        for name, value in report.items()
        if name != "metrics" and isinstance(value, Mapping) and _flatten_mapping(value).keys() & metrics.keys()
    }
    baselines = {name: values for name, values in baselines.items() if name not in _EXPANDED_FIELDS}
    parts = [f"<p><b>{_format_value(_describe_report(report))}</b></p>"]
    if metrics:
        rows = [
            [name, value, *(baseline.get(name) for baseline in baselines.values())] for name, value in metrics.items()
        ]
        parts.append(_render_table(["metric", "model", *baselines], rows, len(rows)))
    parts += [_render_section(name, report[name], True) for name in _EXPANDED_FIELDS if report.get(name)]
    shown_fields = {"task", "measured_on", "metrics", *baselines, *_EXPANDED_FIELDS, *_SIZE_FIELDS}
    scalars = {}
    for name, value in report.items():
        if name in shown_fields:
            continue
        if not isinstance(value, Mapping | list):
            scalars[name] = value
        elif value:
            parts.append(_render_section(name, value, False))
    if scalars:
        parts.append(_render_value(scalars))
    # Without these classes, Jupyter would typeset the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _describe_report(report: Mapping[str, Any]) -> str:
    size = next((f"{report[name]:,} {name} of " for name in _SIZE_FIELDS if report.get(name)), "")
    if not report.get("metrics") and not report.get("rating", {}).get("pairs"):
        return f"Task {report['task']}: not measured, because there is too little data to hold any out"
    return f"Task {report['task']}, measured on {size}{report['measured_on']} data"


def _render_section(name: str, value: Any, is_expanded: bool) -> str:
    if name == "confusion_matrix":
        rows = [[true_class, *counts] for true_class, counts in zip(value["classes"], value["counts"], strict=True)]
        content = _render_table(["true \\ predicted", *value["classes"]], rows, len(rows))
    else:
        content = _render_value(value)
    return f"<details{' open' if is_expanded else ''}><summary>{_format_value(name)}</summary>{content}</details>"


def _render_value(value: Mapping[str, Any] | list[Any]) -> str:
    if isinstance(value, Mapping) and all(isinstance(element, Mapping) for element in value.values()):
        value = [{"": name, **_flatten_mapping(element)} for name, element in value.items()]
    if isinstance(value, Mapping):
        return _render_table([], list(_flatten_mapping(value).items()), 5 * _MAX_ROW_COUNT)
    if all(isinstance(element, Mapping) for element in value):
        header = list(dict.fromkeys(key for element in value for key in element))
        return _render_table(header, [[element.get(key) for key in header] for element in value], _MAX_ROW_COUNT)
    return _render_table([], [[element] for element in value], 5 * _MAX_ROW_COUNT)


def _render_table(header: Sequence[str], rows: Sequence[Sequence[Any]], max_row_count: int) -> str:
    head = f"<thead>{_render_row('th', header)}</thead>" if header else ""
    body = "".join(_render_row("td", row) for row in rows[:max_row_count])
    omitted_count = len(rows) - max_row_count
    footer = f"<p>and {omitted_count:,} more</p>" if omitted_count > 0 else ""
    return f"<table>{head}<tbody>{body}</tbody></table>{footer}"


def _render_row(tag: str, values: Iterable[Any]) -> str:
    cells = []
    for value in values:
        attributes = f" {_LEFT_ALIGNED}" if isinstance(value, str) and tag == "td" else ""
        cells.append(f"<{tag}{attributes}>{_format_value(value)}</{tag}>")
    return f"<tr>{''.join(cells)}</tr>"


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `mapping` by their paths."""
    leaves: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            leaves |= _flatten_mapping(value, f"{prefix}{key} / ")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def _format_value(value: Any) -> str:
    """Every text in the output passes through this function."""
    text = _convert_to_text(value)
    return escape(text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…")


def _convert_to_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.3f}" if value == 0 or 1e-3 <= abs(value) < 1e12 else f"{value:.2e}"
    if isinstance(value, list):
        return ", ".join(map(_convert_to_text, value))
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return str(value)
