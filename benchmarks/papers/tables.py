"""The tables of docs/papers.md."""

from collections.abc import Callable, Mapping

from benchmarks.page import SCORE, TEXT, WHOLE, format_table, get_metric
from benchmarks.papers.experiments import EXPERIMENTS
from benchmarks.papers.synthetic import KINDS
from benchmarks.results import Metrics, ResultStore

_AS_PRINTED = "{:,g}"
Column = tuple[str, Callable[[Metrics], float | None]]
"""A format, and the metric from a row's results."""


def format_tables(results: ResultStore) -> dict[str, str]:
    measured = results.read("papers")

    def format_experiment(data: str, published: list[str], columns: Mapping[str, Column]) -> str:
        rows = []
        for name, trial in EXPERIMENTS[data].items():
            metrics = measured.get(data, {}).get(name)
            options = f"`{trial.options}`" if trial.options else None
            factorline_metrics = [read(metrics) if metrics else None for _, read in columns.values()]
            rows.append([trial.title, options, *(*trial.paper, None, None)[: len(published)], *factorline_metrics])
        headings = {"Model": TEXT, "Options": TEXT} | {f"Paper's {name}": _AS_PRINTED for name in published}
        return format_table(headings | {name: form for name, (form, _) in columns.items()}, rows)

    def build_column(name: str, form: str = SCORE) -> Column:
        return form, lambda metrics: metrics.get(name)

    mf = get_metric(measured.get("yelp", {}), "mf", "rmse")
    reviews: dict[str, Column] = {
        "MSE": (SCORE, lambda metrics: metrics["rmse"] ** 2),
        "RMSE": build_column("rmse"),
        "Gain over MF": ("{:.0%}", lambda metrics: mf and 1 - (metrics["rmse"] / mf) ** 2),
    }
    delays: dict[str, Column] = {
        "RMSE": build_column("rmse", "{:.2f}"),
        "MSE": (WHOLE, lambda metrics: metrics["rmse"] ** 2),
    }
    starts = {"AUC, warm": build_column("auc"), "AUC, cold": build_column("cold_auc")}
    return {
        "bank": format_experiment("bank", ["AUC"], {"AUC": build_column("auc")}),
        "flights": format_experiment("flights", ["error"], delays),
        "citeulike": format_experiment("citeulike", list(starts), starts),
        "citeulike-a": format_experiment(
            "citeulike-a", ["AUC"], {"AUC": build_column("auc"), "nDCG@5": build_column("ndcg@5")}
        ),
        "yelp": format_experiment("yelp", ["MSE"], reviews),
        "ml-100k": format_experiment(
            "ml-100k", ["RMSE"], {"RMSE": build_column("rmse"), "Rank": build_column("rank", WHOLE)}
        ),
        "synthetic": _format_synthetic(measured),
    }


def _format_synthetic(measured: Mapping[str, Mapping[str, Metrics]]) -> str:
    rows = []
    for kind, (positive, diagonal) in KINDS.items():
        errors = [get_metric(measured.get(kind, {}), name, "r2") for name in EXPERIMENTS[kind]]
        rows.append(["Positive" if positive else "Either sign", "Yes" if diagonal else "No", *errors])
    models = {trial.title: SCORE for trial in EXPERIMENTS[next(iter(KINDS))].values()}
    return format_table({"True eigenvalues": TEXT, "Diagonal in the target": TEXT, **models}, rows)
