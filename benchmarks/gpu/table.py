"""The benchmark's results as a few lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

_ROW_FORMAT = "{:<46}{:>8}{:>12}  {:<9}{:>8}{:>12}"


def format_results(results: Mapping[str, Mapping[str, Any]], training_names: Sequence[str]) -> str:
    lines = []
    check = results.get("check", {})
    if "errors" in check:
        errors = ", ".join(f"{name} {error:.1g}" for name, error in check["errors"].items())
        lines.append(f"Relative errors on {check['device']}: {errors}")
    rates = results.get("step", {}).get("documents_per_second", {})
    for name, rate in rates.items():
        lines.append(f"CNN step, {name}: {rate:,.0f} documents a second, {rate / rates['eager']:.1f}x eager")
    lines.append(_ROW_FORMAT.format("Training", "GPU s", "Two cores s", "Metric", "GPU", "Two cores"))
    for name in training_names:
        pair = [results.get(f"{name} {suffix}", {}) for suffix in ("on the GPU", "on two cores")]
        if any(pair):
            seconds = [f"{result['train_s']:.1f}" if "train_s" in result else "-" for result in pair]
            qualities = [f"{result['quality']:.4f}" if "quality" in result else "-" for result in pair]
            metric = pair[0].get("metric") or pair[1].get("metric", "")
            lines.append(_ROW_FORMAT.format(name, *seconds, metric, *qualities))
    return "\n".join(lines)
