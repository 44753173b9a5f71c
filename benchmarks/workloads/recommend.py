"""A shop in which each user mostly keeps to one shelf, and an item's title is about its shelf's topic."""

from benchmarks.datasets import Row
from benchmarks.workloads.base import ModelQuery, Workload

USUAL_ITEMS = 4000
USUAL_USERS = 2000
ITEMS_A_SHELF = 20


class RecommendWorkload(Workload):
    task = "recommend"
    usual_rows = 20_000

    @property
    def items(self) -> int:
        return self.scale_count(USUAL_ITEMS)

    @property
    def shelves(self) -> int:
        return max(self.items // ITEMS_A_SHELF, 2)

    def sample_user(self) -> int:
        return self.generator.randrange(self.scale_count(USUAL_USERS))

    def sample_item_ids(self, count: int) -> list[str]:
        return [f"i{self.generator.randrange(self.items)}" for _ in range(count)]

    def generate_item_row(self, item: int) -> Row:
        """The category says nothing of the shelf, which leaves that to the title."""
        title = self.generate_text(item % self.shelves, words=9)
        return {
            "title": title,
            "category": f"c{self.generator.randrange(8)}",
            "price": self.generator.randrange(500) / 2,
        }

    def generate_examples(self, count: int) -> list[Row]:
        rows = []
        for user in (self.sample_user() for _ in range(count)):
            shelf = user % self.shelves if self.generator.random() < 0.9 else self.generator.randrange(self.shelves)
            rank = int(self.items // self.shelves * self.generator.random() ** 2)
            rows.append({"user_id": f"u{user}", "item_id": f"i{shelf + self.shelves * rank}"})
        return rows

    def generate_input_rows(self, count: int) -> list[Row]:
        return [{"user_id": f"u{self.sample_user()}"} for _ in range(count)]

    def generate_side_tables(self) -> dict[str, list[Row]]:
        return {"items": [{"item_id": f"i{item}", **self.generate_item_row(item)} for item in range(self.items)]}

    def generate_entries(self, count: int) -> list[Row]:
        return [{"id": f"new{next(self.serial)}", **self.generate_item_row(index)} for index in range(count)]

    def build_deletion(self, start: int, count: int) -> dict[str, list[str]]:
        return {"users": [f"u{index}" for index in range(start, start + count)]}

    def build_single_queries(self) -> dict[str, ModelQuery]:
        user = {"user": f"u{self.sample_user()}"}
        (item,) = self.sample_item_ids(1)
        return {
            "recommend": ModelQuery("recommend", user, by_get=True),
            "recommend with explain": ModelQuery("recommend", user | {"explain": True}),
            "recommend with a filter": ModelQuery(
                "recommend", user | {"filter": {"category": "c1", "price": {"max": 99}}}
            ),
            "recommend from a history": ModelQuery("recommend", {"history": self.sample_item_ids(5)}),
            "score": ModelQuery("score", {"rows": self.generate_examples(1)}),
            "similar": ModelQuery("similar", {"id": item}, by_get=True),
            "audience": ModelQuery("audience", {"item": item}),
            "audience of a new item": ModelQuery("audience", {"item": self.generate_item_row(0)}),
        }

    def build_bulk_queries(self, count: int) -> dict[str, ModelQuery]:
        user = {"user": f"u{self.sample_user()}"}
        new = [{"item_id": f"offer{index}", **self.generate_item_row(index)} for index in range(count)]
        return {
            "score, N pairs": ModelQuery("score", {"rows": self.generate_examples(count)}),
            "recommend, a history of N": ModelQuery("recommend", {"history": self.sample_item_ids(count)}),
            "recommend, top N": ModelQuery("recommend", user | {"top": count}),
            "recommend with explain, top N": ModelQuery("recommend", user | {"top": count, "explain": True}),
            "recommend, only N": ModelQuery("recommend", user | {"only": self.sample_item_ids(count)}),
            "recommend, N new items": ModelQuery("recommend", user | {"new_items": new}),
        }
