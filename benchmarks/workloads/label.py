"""Documents about one to three topics, each of which is a label."""

from benchmarks.client import HttpCall
from benchmarks.datasets import Row
from benchmarks.workloads.base import ModelQuery, Workload

BASE_LABEL_COUNT = 200


class LabelWorkload(Workload):
    task = "label"
    usual_rows = 2000

    @property
    def labels(self) -> range:
        return range(self.scale_count(BASE_LABEL_COUNT))

    def generate_examples(self, count: int) -> list[Row]:
        subjects = (self.generator.sample(self.labels, self.generator.randint(1, 3)) for _ in range(count))
        return [
            {
                "id": f"d{next(self.serial)}",
                "text": self.generate_text(*topic_indices),
                "labels": ";".join(f"l{index}" for index in topic_indices),
            }
            for topic_indices in subjects
        ]

    def generate_input_rows(self, count: int) -> list[Row]:
        return [{"id": row["id"], "text": row["text"]} for row in self.generate_examples(count)]

    def generate_side_tables(self) -> dict[str, list[Row]]:
        return {
            "labels": [{"id": f"l{index}", "name": " ".join(self.topics.typical[index][:2])} for index in self.labels]
        }

    def generate_entries(self, count: int) -> list[Row]:
        subjects = self.generator.choices(self.labels, k=count)
        return [
            {"id": f"new{next(self.serial)}", "name": self.generate_text(topic_index, words=3)}
            for topic_index in subjects
        ]

    def build_deletion(self, start: int, count: int) -> dict[str, list[str]]:
        return {"documents": [f"d{index}" for index in range(start, start + count)]}

    def build_single_queries(self) -> dict[str, ModelQuery]:
        return {
            "label": ModelQuery("label", {"documents": self.generate_input_rows(1)}),
            "label with explain": ModelQuery("label", {"documents": self.generate_input_rows(1), "explain": True}),
            "similar": ModelQuery("similar", {"id": f"l{self.generator.choice(self.labels)}"}, by_get=True),
        }

    def build_bulk_queries(self, count: int) -> dict[str, ModelQuery]:
        long_documents = [{"text": self.generate_long_text(count)}]
        return {
            "label, N documents": ModelQuery("label", {"documents": self.generate_input_rows(count)}),
            "label with explain, N documents": ModelQuery(
                "label", {"documents": self.generate_input_rows(count), "explain": True}
            ),
            "label, N texts as one": ModelQuery("label", {"documents": long_documents}),
            "label with explain, N texts as one": ModelQuery("label", {"documents": long_documents, "explain": True}),
        }

    def generate_long_text(self, count: int) -> str:
        return "\n".join(row["text"] for row in self.generate_input_rows(count))

    def build_other_calls(self, count: int) -> dict[str, HttpCall]:
        project = f"/annif/v1/projects/{self.task}"
        route = f"{self.public}/label"
        examples = self.generate_examples(count)
        batch = {"documents": [{"text": row["text"]} for row in examples]}
        training_documents = [
            {"text": row["text"], "subjects": [{"uri": row["labels"].split(";")[0]}]} for row in examples
        ]
        page = "".join(f"<p>{row['text']}</p>" for row in examples)
        files = [("file", (f"{row['id']}.txt", row["text"].encode())) for row in examples[: max(count // 10, 1)]]
        return {
            "Annif suggest, N texts as one": HttpCall(
                "POST", f"{project}/suggest", {"data": {"text": self.generate_long_text(count)}}
            ),
            "Annif suggest-batch, N documents": HttpCall("POST", f"{project}/suggest-batch", {"json": batch}),
            "Annif learn, N documents": HttpCall("POST", f"{project}/learn", {"json": training_documents}),
            "upload, HTML of N paragraphs": HttpCall("POST", route, {"files": {"file": ("page.html", page.encode())}}),
            "upload, N / 10 text files": HttpCall("POST", route, {"files": files}),
        }
