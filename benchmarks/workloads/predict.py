"""Orders whose amount depends on an id, a category, a number and the topic of a text."""

from typing import ClassVar

from benchmarks.datasets import Row
from benchmarks.workloads.base import ModelQuery, Workload

USUAL_SHOPS = 200
SUBJECTS = 40


class PredictWorkload(Workload):
    task = "predict"
    usual_rows = 5000
    settings: ClassVar = {"target": "amount"}

    def generate_examples(self, count: int) -> list[Row]:
        return [self._generate_order() for _ in range(count)]

    def _generate_order(self) -> Row:
        generator = self.generator
        shop = generator.randrange(self.scale_count(USUAL_SHOPS))
        city = generator.randrange(20)
        subject = generator.randrange(SUBJECTS)
        price = round(generator.uniform(1, 50), 2)
        return {
            "id": f"r{next(self.serial)}",
            "shop_id": f"s{shop}",
            "city": f"city{city}",
            "price": price,
            "day": f"2024-{generator.randint(1, 12):02}-{generator.randint(1, 28):02}",
            "note": self.generate_text(subject, words=12),
            "amount": round(shop % 7 + city % 3 * price / 10 + 20 * (subject % 2) + generator.gauss(0, 1), 2),
        }

    def build_deletion(self, start: int, count: int) -> dict[str, list[str]]:
        return {"documents": [f"r{index}" for index in range(start, start + count)]}

    def build_single_queries(self) -> dict[str, ModelQuery]:
        return {"score": ModelQuery("score", {"rows": self.generate_input_rows(1)})}

    def build_bulk_queries(self, count: int) -> dict[str, ModelQuery]:
        return {"score, N rows": ModelQuery("score", {"rows": self.generate_input_rows(count)})}
