"""Format a recommender's report as a few lines of text."""

from factorline.tasks.recommend.report import BaselineName, BaselineReport, RankingMetrics, RecommendReport
from factorline_training.evaluation.summary import format_metric_table

_METRIC_TITLES = {"ndcg@10": "nDCG@10", "recall@10": "Recall@10", "coverage": "Share of items recommended"}
_SECTION_TITLES = {"known": "Known items", "cold": "Cold items"}
_MIN_NOTED_REPEAT_SHARE = 0.2

Baselines = dict[BaselineName, BaselineReport]


def format_report(report: RecommendReport) -> str:
    sections = []
    measured_on = report["measured_on"]
    for group, metrics in report["metrics"].items():
        group_title = "With seen items" if group == "known" and report.get("include_seen") else _SECTION_TITLES[group]
        heading = f"{group_title}, {report['users'][group]:,} {measured_on} users"
        rows = [(title, metrics[name], report["popular"][group][name]) for name, title in _METRIC_TITLES.items()]
        sections.append(format_metric_table(heading, "popular", rows))
        if group == "known" and report.get("baselines"):
            sections.append(_format_baselines("  nDCG@10 against", metrics, report["baselines"]))
    repeats = report.get("repeats")
    if repeats and "baselines" in repeats:
        heading = f"With seen items, {repeats['users']:,} users: nDCG@10"
        sections.append(_format_baselines(heading, repeats["metrics"], repeats["baselines"]))
    if repeats and repeats["share"]:
        sections.append(f"Repeats: {repeats['share']:.1%} of the choices.")
    rating = report.get("rating")
    if rating and rating["pairs"]:
        heading = f"Ratings, {rating['pairs']:,} {measured_on} pairs"
        sections.append(format_metric_table(heading, "mean", [("RMSE", rating["rmse"], rating["rmse_of_mean"])]))
    index = report.get("index")
    if index and index["kind"] != "exact":
        sections.append(f"The index is approximate, and finds {index['recall']:.1%} of the exact top ten.")
    return "\n".join(sections) or "Not measured: there are too few pairs to hold any out."


def _format_baselines(heading: str, metrics: RankingMetrics, baselines: Baselines) -> str:
    lines = [f"{heading:<40}{'model':>8}{'baseline':>9}   difference (95% interval)"]
    for name, baseline in baselines.items():
        interval = baseline["interval"]
        bounds = f" ({interval[0]:+.3f} to {interval[1]:+.3f})" if interval else ""
        values = f"{metrics['ndcg@10']:>8.3f}{baseline['metrics']['ndcg@10']:>9.3f}"
        lines.append(f"    {describe_baseline(name, baseline):<36}{values}   {baseline['difference']:+.3f}{bounds}")
    return "\n".join(lines)


def describe_baseline(name: BaselineName, baseline: BaselineReport) -> str:
    if name != "bestsellers":
        return "co-occurrence" if name == "cooccurrence" else "the user's own most chosen items"
    days = baseline.get("window_days")
    if days is None:
        return "bestsellers of the whole log"
    return "bestsellers of the last day" if days == 1 else f"bestsellers of the last {days} days"


def is_model_behind(baseline: BaselineReport) -> bool:
    """Return whether the whole confidence interval of the model's difference from `baseline` is below 0."""
    return baseline["interval"] is not None and baseline["interval"][1] < 0


def list_warnings(report: RecommendReport) -> list[str]:
    """Return a note for each baseline that clearly beats the model, and one if the default hides many choices."""
    repeats = report["repeats"]
    views = {"": report["baselines"], " with seen items included": repeats.get("baselines", {})}
    notes = [
        f"A simple baseline beats the model{view}: {describe_baseline(name, baseline)}, "
        f"by {-baseline['difference']:.3f} in nDCG@10."
        for view, baselines in views.items()
        for name, baseline in baselines.items()
        if is_model_behind(baseline)
    ]
    if repeats["share"] >= _MIN_NOTED_REPEAT_SHARE and not report.get("include_seen"):
        notes.append(
            f"{repeats['share']:.0%} of the choices repeat an item that the user had chosen before, and "
            "recommendations leave seen items out by default. To keep them, pass include_seen (--include-seen)."
        )
    return notes
