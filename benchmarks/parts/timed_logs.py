"""Accuracy on logs with times, beside simple baselines: the next item, the next fortnight, and the rest of a basket."""

import json
import random
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from math import inf, sqrt
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.datasets import PairSet, Row, iterate_csv_rows, read_choices, read_rows, write_csv
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.log_baselines import SECONDS_PER_DAY, TOP, LogBaselines, Rankings
from benchmarks.page import SCORE, TENTHS, TEXT, WHOLE, format_table
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics, ResultStore
from benchmarks.scoring import compute_mean_ndcg, compute_ndcg

Choices = dict[str, set[str]]
FORTNIGHT_COUNT = 6
FORTNIGHT_SECONDS = 14 * SECONDS_PER_DAY
BESTSELLER_WINDOWS = {"3 days": 3, "7 days": 7, "30 days": 30, "the whole log": inf}
PROTOCOLS = {"all": "Trained on every earlier item", "published": "Last item only in the request"}
VIEWS = {"new": "New items", "all": "All items"}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for data in plan.list_pair_sets():
        if "basket_id" in data.columns:
            for offset in range(FORTNIGHT_COUNT):
                yield from measure_fortnight(data, offset)
        elif "timestamp" in data.columns:
            for protocol in PROTOCOLS:
                yield measure_next_item(data, protocol)


def measure_next_item(data: PairSet, protocol: str) -> Measurement:
    """With the protocol `published`, each user's last training item is not trained on, and is sent as `history`."""
    rows = list(iterate_csv_rows(data.train))
    expected = read_choices(data.test)
    queries: dict[str, Row] = {user: {"user_id": user} for user in expected}
    with create_temporary_directory() as work_directory:
        training_data = data
        if protocol == "published":
            last_rows = {row["user_id"]: row for row in sorted(rows, key=lambda row: float(row["timestamp"]))}
            for user in queries.keys() & last_rows.keys():
                queries[user]["history"] = [last_rows[user]["item_id"]]
            earlier_rows = [row for row in rows if row is not last_rows[row["user_id"]]]
            training_data = write_training_data(data, earlier_rows, work_directory)
        home = BenchmarkHome(work_directory)
        metrics = home.train(training_data)
        metrics["ndcg@10"] = compute_mean_ndcg(predict_rankings(home, queries), expected)
    baselines = LogBaselines(rows)
    users = list(expected)
    rankings = {
        "bestsellers": baselines.rank_bestsellers(users, inf, include_seen=False),
        "co-occurrence": baselines.rank_cooccurring(users, include_seen=False),
        "transitions": baselines.rank_successors(users),
    }
    metrics["baselines"] = {name: round(compute_mean_ndcg(rankings[name], expected), 5) for name in rankings}
    return Measurement(data.name, f"next-item {protocol}", metrics)


def measure_fortnight(data: PairSet, offset: int) -> Iterator[Measurement]:
    """Train on everything before a fortnight, and test on it. It is the test file, or `offset` fortnights earlier."""
    rows = list(iterate_csv_rows(data.train))
    test_rows = list(iterate_csv_rows(data.test))
    first_time = min(float(row["timestamp"]) for row in test_rows)
    start_time = first_time // SECONDS_PER_DAY * SECONDS_PER_DAY - offset * FORTNIGHT_SECONDS
    if offset:
        test_rows = [row for row in rows if 0 <= float(row["timestamp"]) - start_time < FORTNIGHT_SECONDS]
        rows = [row for row in rows if float(row["timestamp"]) < start_time]
    seen_items = group_items(rows, "user_id")
    known_items = {row["item_id"] for row in list_purchases(rows)}
    if offset:  # As in the test file.
        test_rows = [row for row in list_purchases(test_rows) if row["user_id"] in seen_items]
    baselines = LogBaselines(list_purchases(rows))
    date = datetime.fromtimestamp(start_time, UTC).date()

    with create_temporary_directory() as work_directory:
        home = BenchmarkHome(work_directory)
        training_metrics = home.train(write_training_data(data, rows, work_directory) if offset else data)
        for view in VIEWS:
            expected = group_items(test_rows, "user_id")
            if view == "new":
                expected = {user: items - seen_items.get(user, set()) for user, items in expected.items()}
                expected = {user: items for user, items in expected.items() if items}
            options = ["--include-seen"] if view == "all" else []
            rankings = predict_rankings(home, {user: {"user_id": user} for user in expected}, *options)
            baseline_rankings = rank_with_baselines(baselines, list(expected), include_seen=view == "all")
            metrics = compare_rankings(rankings, baseline_rankings, expected)
            yield Measurement(data.name, f"fortnight {date} {view}", training_metrics | metrics)
        if not offset:
            baskets = group_items((row for row in test_rows if row["item_id"] in known_items), "basket_id")
            yield Measurement(data.name, "baskets", measure_baskets(home, baselines, baskets))


def measure_baskets(home: BenchmarkHome, baselines: LogBaselines, baskets: Choices) -> Metrics:
    """Post a random half of each basket that has two or more items, without its user, and expect the other half."""
    generator = random.Random(0)
    posted_items = {}
    expected = {}
    for basket, items in baskets.items():
        if len(items) > 1:
            posted_items[basket] = generator.sample(sorted(items), len(items) // 2)
            expected[basket] = items.difference(posted_items[basket])
    rankings = predict_rankings(home, {basket: {"history": items} for basket, items in posted_items.items()})
    baseline_rankings = {
        "co-occurrence counts": baselines.rank_basket_complements(posted_items, uses_cosines=False),
        "co-occurrence cosines": baselines.rank_basket_complements(posted_items, uses_cosines=True),
    }
    return compare_rankings(rankings, baseline_rankings, expected)


def rank_with_baselines(baselines: LogBaselines, users: list[str], include_seen: bool) -> dict[str, Rankings]:
    rankings = {
        f"bestsellers of {window}": baselines.rank_bestsellers(users, days, include_seen)
        for window, days in BESTSELLER_WINDOWS.items()
    }
    rankings["co-occurrence"] = baselines.rank_cooccurring(users, include_seen)
    if include_seen:
        rankings["own most chosen"] = baselines.rank_own_items(users, inf)
        rankings["own most chosen, decayed"] = baselines.rank_own_items(users, 60)
    return rankings


def compare_rankings(rankings: Rankings, baseline_rankings: Mapping[str, Rankings], expected: Choices) -> Metrics:
    """Return each system's nDCG@10, and the paired difference from the best baseline with its 95% margin."""
    scores = {name: round(compute_mean_ndcg(ranked, expected), 5) for name, ranked in baseline_rankings.items()}
    best_name = max(scores, key=scores.__getitem__)
    best_rankings = baseline_rankings[best_name]
    differences = [
        compute_ndcg(rankings[key], items, TOP) - compute_ndcg(best_rankings.get(key, ()), items, TOP)
        for key, items in expected.items()
    ]
    return {
        "queries": len(expected),
        "ndcg@10": compute_mean_ndcg(rankings, expected),
        "baselines": scores,
        "best_baseline": best_name,
        "difference": fmean(differences),
        "margin": 1.96 * stdev(differences) / sqrt(len(differences)),
    }


def predict_rankings(home: BenchmarkHome, queries: Mapping[str, Row], *options: str) -> Rankings:
    """Run `factorline predict` on the rows of `queries`, and return the rankings under the same keys."""
    path = home.work_directory / "queries.jsonl"
    path.write_text("".join(json.dumps(query) + "\n" for query in queries.values()), encoding="utf-8")
    run_command(home.build_command("predict", MODEL, path, "--out", home.predictions, *options))
    results = read_rows(home.predictions)
    return {key: [item["id"] for item in result["items"]] for key, result in zip(queries, results, strict=True)}


def write_training_data(data: PairSet, rows: list[Row], directory: Path) -> PairSet:
    """Return a data set in `directory` that has `rows` as its training file, and the side tables of `data`."""
    subset = PairSet(directory)
    write_csv(subset.train, data.columns, (list(row.values()) for row in rows))
    for path in filter(Path.exists, data.side_tables.values()):
        (directory / path.name).symlink_to(path)
    return subset


def list_purchases(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.get("event") != "cancel"]


def group_items(rows: Iterable[Row], key_column: str) -> Choices:
    groups: Choices = {}
    for row in rows:
        groups.setdefault(row[key_column], set()).add(row["item_id"])
    return groups


def format_tables(results: ResultStore) -> dict[str, str]:
    next_item_rows = []
    fortnight_rows = []
    basket_rows = []
    for name, runs in results.read("timed-logs").items():
        protocol_runs = [runs.get(f"next-item {protocol}", {}) for protocol in PROTOCOLS]
        if any(protocol_runs):
            scores = [metrics.get("ndcg@10") for metrics in protocol_runs]
            baselines = next(filter(None, protocol_runs))["baselines"]
            scores += [baselines[key] for key in ("bestsellers", "co-occurrence", "transitions")]
            next_item_rows.append([name, *scores, protocol_runs[0].get("train_s")])
        for view, title in VIEWS.items():
            for key in sorted(key for key in runs if key.startswith("fortnight") and key.endswith(view)):
                fortnight_rows.append([title, key.split()[1], *format_comparison(runs[key])])
        if "baskets" in runs:
            metrics = runs["baskets"]
            counts, cosines = (metrics["baselines"][f"co-occurrence {kind}"] for kind in ("counts", "cosines"))
            basket_rows.append([name, metrics["queries"], metrics["ndcg@10"], counts, cosines])
    next_item_titles = [*PROTOCOLS.values(), "Bestsellers", "Co-occurrence", "Transitions"]
    comparison_columns = {"Users": WHOLE, "Factorline": SCORE, "Best baseline": TEXT, "Its nDCG@10": SCORE}
    basket_columns = dict.fromkeys(("Factorline", "Co-occurrence counts", "Co-occurrence cosines"), SCORE)
    return {
        "next-item": format_table(
            {"Data": TEXT, **dict.fromkeys(next_item_titles, SCORE), "Training s": TENTHS}, next_item_rows
        ),
        "fortnights": format_table(
            {"View": TEXT, "From": TEXT, **comparison_columns, "Difference": TEXT}, fortnight_rows
        ),
        "baskets": format_table({"Data": TEXT, "Baskets": WHOLE, **basket_columns}, basket_rows),
    }


def format_comparison(metrics: Metrics) -> list[object]:
    best_name = metrics["best_baseline"]
    difference = f"{metrics['difference']:+.3f} ± {metrics['margin']:.3f}"
    return [metrics["queries"], metrics["ndcg@10"], best_name, metrics["baselines"][best_name], difference]
