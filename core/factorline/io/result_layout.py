"""The fields of each kind of result, and their arrangement as the columns of a table or a data frame."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

Result = Mapping[str, Any]
Batch = Sequence[Result]
OutputRows = list[tuple[object, ...]]
ResultKind = Literal["labels", "items", "score"]
"""What each result holds."""

_INPUT_PREFIX = "input_"


class FrameColumn(NamedTuple):
    value_type: Any
    """`str`, `int`, `float`, `list[str]`, `list[float]`, or `object` for any JSON value."""
    values: Any


@dataclass(frozen=True)
class ResultLayout:
    kind: ResultKind
    class_names: Sequence[str] = ()
    """For scores of a multi-class target, the keys of `probabilities`."""
    contribution_names: Sequence[str] = ()
    """For explained scores, the keys of `contributions`."""

    @classmethod
    def from_result(cls, kind: ResultKind, result: Result) -> Self:
        """Infer the layout from any one `result`."""
        return cls(kind, list(result.get("probabilities", ())), list(result.get("contributions", ())))

    def list_fields(self) -> list[str]:
        """Return the keys that a result may have."""
        if self.kind == "labels":
            return ["id", "labels", "error"]
        if self.kind == "items":
            return ["id", "source", "items"]
        class_fields = ["class", "probabilities"] if self.class_names else []
        return ["score", *class_fields, *(["baseline", "contributions"] if self.contribution_names else [])]

    def build_schema(self) -> dict[str, type]:
        """Return the type of each column of `flatten_result`."""
        if self.kind == "labels":
            return {"id": str, "rank": int, "label_id": str, "label_name": str, "score": float, "mentioned": int}
        if self.kind == "items":
            return {"id": str, "source": str, "rank": int, "item_id": str, "score": float}
        schema: dict[str, type] = {"class": str, "score": float} if self.class_names else {"score": float}
        schema |= {f"probability_{name}": float for name in self.class_names}
        if self.contribution_names:
            schema["baseline"] = float
            schema |= {f"contribution_{name}": float for name in self.contribution_names}
        return schema

    def flatten_result(self, result: Result) -> OutputRows:
        """Return one row for each label or item of `result`. A score, or an empty ranking, has one row."""
        if self.kind == "labels":
            return _flatten_labels(result)
        if self.kind == "items":
            return _flatten_items(result)
        cells = [result["score"]]
        if self.class_names:
            cells = [result["class"], *cells, *(result["probabilities"][name] for name in self.class_names)]
        if self.contribution_names:
            cells += [result["baseline"], *(result["contributions"][name] for name in self.contribution_names)]
        return [tuple(cells)]

    def build_frame_columns(self, results: Batch, explain: bool) -> dict[str, FrameColumn]:
        """Return columns with one value for each of `results`, in which a ranking is a list."""
        if self.kind == "score":
            rows = [self.flatten_result(result)[0] for result in results]
            return {
                name: FrameColumn(value_type, [row[index] for row in rows])
                for index, (name, value_type) in enumerate(self.build_schema().items())
            }

        def collect_field(value_type: Any, field: str) -> FrameColumn:
            return FrameColumn(value_type, [[entry[field] for entry in result[self.kind]] for result in results])

        columns = {self.kind: collect_field(list[str], "id"), "scores": collect_field(list[float], "score")}
        if self.kind == "labels":
            columns["label_names"] = collect_field(list[str], "name")
        else:
            columns["source"] = FrameColumn(str, [result["source"] for result in results])
        if explain:
            columns["evidence"] = collect_field(object, "evidence")
        return columns


def rename_input_columns(input_names: Sequence[str], result_names: Collection[str]) -> list[str]:
    """Prefix each of `input_names` that is empty, repeated or among `result_names`, until all are distinct.

    Letter case does not distinguish names, because it does not in DuckDB, Spark or most databases.
    """
    used_keys = {"", *(name.casefold() for name in result_names)}
    input_keys = {name.casefold() for name in input_names}
    output_names = []
    for name in input_names:
        output_name = name
        while output_name.casefold() in used_keys or (output_name != name and output_name.casefold() in input_keys):
            output_name = _INPUT_PREFIX + output_name
        used_keys.add(output_name.casefold())
        output_names.append(output_name)
    return output_names


def _flatten_labels(result: Result) -> OutputRows:
    rows: OutputRows = [
        (result["id"], rank, label["id"], label["name"], label["score"], int(label["mentioned"]))
        for rank, label in enumerate(result["labels"], 1)
    ]
    return rows or [(result["id"], None, None, None, None, None)]


def _flatten_items(result: Result) -> OutputRows:
    user = (result["id"], result["source"])
    rows: OutputRows = [(*user, rank, item["id"], item["score"]) for rank, item in enumerate(result["items"], 1)]
    return rows or [(*user, None, None, None)]
