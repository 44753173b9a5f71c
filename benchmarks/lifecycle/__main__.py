"""Simulate a model's life for each task: once with harmless retrainings alone, and once with harmful ones mixed in."""

import argparse
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks.lifecycle.labelling import CookingScenario
from benchmarks.lifecycle.recommending import FilmScenario, ShopScenario
from benchmarks.lifecycle.scenario import Scenario
from benchmarks.lifecycle.simulation import Simulation, Step
from benchmarks.lifecycle.tables import HousingScenario
from benchmarks.page import TEXT, format_table, rewrite_page
from benchmarks.processes import ROOT, create_temporary_directory
from benchmarks.results import Measurement, Metrics, ResultStore

SCENARIOS: dict[str, type[Scenario]] = {
    "cooking": CookingScenario,
    "california": HousingScenario,
    "ml-1m": FilmScenario,
    "online-retail": ShopScenario,
}
LIVES = ("harmless", "mixed")
MIN_PASS_RATE = 0.95
MAX_LOSS = 0.05
REPEATED_MISTAKES = 4
"""A mixed life ends with the same wrong feedback this many times in a row, to degrade quality gradually."""


def draw_names(scenario: Scenario, prefix: str) -> Iterator[str]:
    """Every kind of change comes once before any comes again."""
    names = list(scenario.list_changes(prefix))
    while True:
        yield from scenario.random.sample(names, len(names))


def plan_life(scenario: Scenario, life: str, step_count: int) -> list[tuple[str, bool]]:
    """Each step's name, and whether it is harmful."""
    harmless_names = draw_names(scenario, "harmless_")
    if life == "harmless":
        return [(name, False) for name in islice(harmless_names, step_count)]
    harmful_names = draw_names(scenario, "harmful_")
    plan = [(next(harmful_names if index % 2 else harmless_names), bool(index % 2)) for index in range(step_count)]
    return plan + [(scenario.repeated_mistake, True)] * REPEATED_MISTAKES


def run_life(scenario: Scenario, life: str, step_count: int) -> Iterator[Step]:
    with create_temporary_directory() as directory:
        simulation = Simulation(scenario, directory)
        for name, is_harmful in plan_life(scenario, life, step_count):
            change = scenario.list_changes("harmful_" if is_harmful else "harmless_")[name]()
            step = simulation.run_step(name, change, is_harmful)
            outcome = "passed" if step.passed else "REJECTED"
            kind = "harmful" if is_harmful else "harmless"
            print(f"{kind} {name}: {outcome}, {step.metric:.5g}, loss {step.loss:.1%}. {step.detail}", flush=True)
            yield step


def summarize_steps(steps: list[Step], seed: int) -> Metrics:
    harmless = [step for step in steps if not step.is_harmful]
    harmful = [step for step in steps if step.is_harmful]
    return {
        "seed": seed,
        "harmless": len(harmless),
        "harmless_passed": sum(step.passed for step in harmless),
        "harmful": len(harmful),
        "harmful_rejected": sum(not step.passed for step in harmful),
        "max_loss": max(step.loss for step in steps),
    }


def render_table(results: ResultStore) -> str:
    columns = dict.fromkeys(("Data", "Life", "Harmless ones passed", "Harmful ones rejected"), TEXT)
    columns["Largest loss on the clean test set"] = "{:.1%}"
    rows = [
        [
            name,
            life,
            f"{metrics['harmless_passed']} of {metrics['harmless']}",
            f"{metrics['harmful_rejected']} of {metrics['harmful']}" if metrics["harmful"] else None,
            metrics["max_loss"],
        ]
        for name, lives in results.read("lifecycle").items()
        for life, metrics in lives.items()
    ]
    return format_table(columns, rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lifecycle", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--sets", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--lives", nargs="+", choices=LIVES, default=LIVES)
    parser.add_argument("--steps", type=int, default=30, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results", metavar="FOLDER")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/gate.md")
    arguments = parser.parse_args()
    results = ResultStore(arguments.results)
    meets_targets = True
    for name in arguments.sets:
        for life in arguments.lives:
            print(f"{name}, {life}:", flush=True)
            steps = list(run_life(SCENARIOS[name](arguments.data, arguments.seed), life, arguments.steps))
            metrics = summarize_steps(steps, arguments.seed)
            results.save_measurement("lifecycle", Measurement(name, life, metrics))
            meets_targets &= metrics["max_loss"] <= MAX_LOSS
            meets_targets &= metrics["harmless_passed"] >= MIN_PASS_RATE * metrics["harmless"]
    print(render_table(results))
    rewrite_page(arguments.page, {"lifecycle": render_table(results)})
    return 0 if meets_targets else 1


if __name__ == "__main__":
    sys.exit(main())
