"""The life of a recommender: on films, without times, and on a shop's log, in time order."""

from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.datasets import PairSet, Row, iterate_csv_rows
from benchmarks.lifecycle.scenario import Change, Scenario, take_rows
from benchmarks.scoring import compute_ndcg

DAY_SECONDS = 24 * 3600


class LogScenario(Scenario):
    """The mistakes that can befall any log."""

    repeated_mistake = "shuffled_events"
    initial_rows: list[Row]
    item_rows: list[Row]
    pool: list[Row]

    def create_model(self) -> Change:
        return Change(self.initial_rows, tables={"items": self.item_rows})

    def evaluate_model(self, model: Any) -> float:
        """An item that the version lacks is a miss, so that all versions face the same truth."""
        items_by_user: dict[str, set[str]] = {}
        for row in self.test_rows:
            items_by_user.setdefault(row["user_id"], set()).add(row["item_id"])
        answers = model.recommend_each([(user, None, None) for user in items_by_user], top=10)
        return fmean(
            compute_ndcg([item["id"] for item in response["items"]], items, 10)
            for response, items in zip(answers, items_by_user.values(), strict=True)
        )

    def harmless_noisy_corrections(self) -> Change:
        return Change(feedback=self.shuffle_column(self.random.sample(self.pool[:2000], 20), "item_id"))

    def harmful_shuffled_events(self) -> Change:
        """Real users click items that are drawn from the whole catalogue."""
        item_ids = [row["item_id"] for row in self.item_rows]
        return Change(feedback=[row | {"item_id": self.random.choice(item_ids)} for row in self.pool[:9000]])

    def harmful_load_test(self) -> Change:
        """New accounts all click the same few items."""
        item_ids = [row["item_id"] for row in self.random.sample(self.item_rows, 12)]
        prefix = f"bot-{self.random.getrandbits(32)}"
        rows = [
            row | {"user_id": f"{prefix}-{index // 10}", "item_id": self.random.choice(item_ids)}
            for index, row in enumerate(self.pool[:5000])
        ]
        return Change(feedback=rows)

    def harmful_shuffled_file(self) -> Change:
        return Change(self.shuffle_column(self.initial_rows, "item_id"))

    def harmful_swapped_columns(self) -> Change:
        rows = [row | {"user_id": row["item_id"], "item_id": row["user_id"]} for row in self.initial_rows]
        return Change(rows, tables={"items": [{"item_id": rows[0]["item_id"], "title": "a"}]}, mode="replace")

    def harmful_partial_export(self) -> Change:
        return Change(self.initial_rows[:3000], mode="replace")

    def harmful_short_item_table(self) -> Change:
        return Change(tables={"items": self.item_rows[:2]}, mode=self.random.choice(("append", "replace")))

    def harmful_tiny_model(self) -> Change:
        return Change(settings={"max_history": 2})


class FilmScenario(LogScenario):
    """Users of ml-1m arrive in the order of their age, which shifts what is popular."""

    def __init__(self, data_directory: Path, seed: int) -> None:
        super().__init__(data_directory, seed)
        data = PairSet(data_directory / "recommend" / "ml-1m")
        users = self.random.sample(list(iterate_csv_rows(data.side_tables["--users"])), 2400)
        users.sort(key=lambda user: int(user["age"]))
        rows_by_user: dict[str, list[Row]] = {user["user_id"]: [] for user in users}
        for row in iterate_csv_rows(data.train):
            if row["user_id"] in rows_by_user:
                rows_by_user[row["user_id"]].append(row)
        samples = [self.random.sample(rows, min(len(rows), 80)) for rows in rows_by_user.values()]
        self.later_users = samples[2000:]
        rows = [row for sample in samples[:2000] for row in sample]
        self.random.shuffle(rows)

        self.new_item_ids = [id for id, _ in Counter(row["item_id"] for row in rows).most_common(120)[100:]]
        self.withheld = [row for row in rows if row["item_id"] in self.new_item_ids]
        self.pool = [row for row in rows if row["item_id"] not in self.new_item_ids]
        self.initial_rows = take_rows(self.pool, 70_000)
        self.all_item_rows = {row["item_id"]: row for row in iterate_csv_rows(data.items)}
        self.item_rows = [row for id, row in self.all_item_rows.items() if id not in self.new_item_ids]
        initial_users = {row["user_id"] for row in self.initial_rows}
        self.test_rows = [row for row in iterate_csv_rows(data.test) if row["user_id"] in initial_users]

    def harmless_more_data(self) -> Change:
        return Change(take_rows(self.pool, 2000))

    def harmless_more_feedback(self) -> Change:
        return Change(feedback=take_rows(self.pool, 2000))

    def harmless_new_item(self) -> Change:
        item_id = self.new_item_ids.pop()
        rows = [row for row in self.withheld if row["item_id"] == item_id]
        return Change(rows, tables={"items": [self.all_item_rows[item_id]]})

    def harmless_drift(self) -> Change:
        return Change([row for rows in take_rows(self.later_users, 40) for row in rows])


class ShopScenario(LogScenario):
    """online-retail from its start, so that the seasons drift. The test set is the new pairs of the next four weeks."""

    def __init__(self, data_directory: Path, seed: int) -> None:
        super().__init__(data_directory, seed)
        data = PairSet(data_directory / "recommend" / "online-retail")
        self.pool = [
            {"user_id": row["user_id"], "item_id": row["item_id"], "timestamp": int(row["timestamp"])}
            for row in iterate_csv_rows(data.train)
            if row["event"] == "purchase"
        ]
        self.pool.sort(key=lambda row: row["timestamp"])
        self.item_rows = list(iterate_csv_rows(data.items))
        self.sent_pairs: set[tuple[str, str]] = set()
        self.initial_rows = self.take_days(100)

    def take_days(self, day_count: int) -> list[Row]:
        end = self.pool[0]["timestamp"] + day_count * DAY_SECONDS
        rows = take_rows(self.pool, sum(row["timestamp"] < end for row in self.pool))
        self.sent_pairs.update((row["user_id"], row["item_id"]) for row in rows)
        self.test_rows = [
            row
            for row in self.pool
            if row["timestamp"] < end + 28 * DAY_SECONDS and (row["user_id"], row["item_id"]) not in self.sent_pairs
        ]
        return rows

    def harmless_more_data(self) -> Change:
        return Change(self.take_days(3))

    def harmless_more_feedback(self) -> Change:
        return Change(feedback=self.take_days(3))

    def harmless_drift(self) -> Change:
        return Change(self.take_days(14))
