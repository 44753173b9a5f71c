"""A trained `predict` model. Its `score` method is the route of the same name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.manifest import Manifest
from factorline.encoders.pretrained.encoder import ENCODER_COMPONENT, PretrainedEncoder
from factorline.encoders.registry import load_encoder
from factorline.errors import InputError
from factorline.features.dialects import DialectNormalizer
from factorline.features.encoded_text import CnnTextFeaturizer
from factorline.features.featurizers import MAX_COMMON_VALUES, CategoryFeaturizer
from factorline.features.imputation import IMPUTER_COMPONENT, Imputer
from factorline.features.pipeline import FeaturePipeline
from factorline.io.frames import iterate_rows
from factorline.io.scan import quote_values
from factorline.io.table import ArrowFrame, Source, Table, open_table
from factorline.quadratic import Quadratic
from factorline.schema.columns import CellError
from factorline.schema.record import Column, Record, Schema
from factorline.scoring.blend import BLEND_COMPONENT, Blend
from factorline.scoring.network import Network
from factorline.scoring.one_vs_rest import OneVsRestQuadratic
from factorline.settings import ReaderOptions
from factorline.tasks.model import Model
from factorline.tasks.predict.contributions import compute_contributions
from factorline.tasks.predict.erase import find_user_column, remove_users
from factorline.tasks.predict.file_predictor import TableFilePredictor
from factorline.tasks.predict.input_notes import InputNotes
from factorline.tasks.predict.scorer import EncodedRows, TableForm, TableScorer
from factorline.tasks.predict.target import Target
from factorline.tasks.predict.unknown_columns import UNKNOWN_COLUMNS_COMPONENT, UnknownColumns

_BATCH_SIZE = 2048
_MAX_IGNORED_COUNT = 100


class Predictor(Model):
    task: Literal["predict"] = "predict"
    file_predictor_class = TableFilePredictor

    def __init__(self, version: VersionDirectory, manifest: Manifest) -> None:
        super().__init__(version, manifest)
        self.target = version.read_component("target", Target)
        self.head = self.target.load_head(version)
        self._scorer = self._load_scorer(version)
        self.requires_worker_thread = bool(self._scorer.cnns or self._scorer.pretrained)
        types: dict[str, str] = self.report["training"]["columns"]
        types = types | {
            side_table.key: "id"
            for side_table in self.features.side_tables
            if side_table.columns and types[side_table.key] == "ignore"
        }
        self.columns = {name: column_type for name, column_type in types.items() if column_type != "ignore"}
        """The type of each column that a row may have, including those of the side tables."""
        # A row may also have the target and the ignored columns without a note about them.
        self._schema = Schema({name: Column(types.get(name, "ignore")) for name in (self.target.column, *types)})
        self.score([{}])  # Builds the lookup tables now, and not during the first request.

    @property
    def features(self) -> FeaturePipeline:
        return self._scorer.features

    @property
    def form(self) -> TableForm:
        return self._scorer.form

    def inputs(self) -> list[dict[str, Any]]:
        """Return each column's `name` and `type`, and a category's most frequent `values`, for building a form."""
        suggestions = {
            featurizer.column: {
                "values": featurizer.common_values or list(filter(str.strip, featurizer.values[:MAX_COMMON_VALUES]))
            }
            for featurizer in self.features.featurizers
            if isinstance(featurizer, CategoryFeaturizer) and not featurizer.is_id
        }
        return [
            {"name": name, "type": column_type, **suggestions.get(name, {})}
            for name, column_type in self.columns.items()
        ]

    def exclude_users(self, is_deleted: Callable[[str], bool]) -> Self:
        """Return a copy to which the user ids for which `is_deleted` is true are unknown."""
        user_column = find_user_column(self.report["training"]["columns"], self.settings)
        predictor = copy(self)
        predictor._scorer = replace(self._scorer, features=remove_users(self.features, user_column, is_deleted))
        predictor.score([{}])  # Builds the lookup tables before the first request.
        return predictor

    def score(self, rows: Iterable[Mapping[str, Any]] | ArrowFrame, explain: bool = False) -> dict[str, Any]:
        """Return `scores`, and the inputs that were `ignored`, `blank` or `out_of_range` in any row.

        A score is a number, the probability of yes, or the probability of the predicted class. A multi-class model also
        returns each row's predicted class in `classes`, and each row's probability by class in `probabilities`.

        Args:
            rows: Values by column name. A column that a row omits counts as a blank.
            explain: Also return each row's `contributions` by column, which add up to its score minus its entry in
                `baselines`.
        """
        notes = InputNotes()
        records = [self._schema.create_record(row, notes.ignored) for row in iterate_rows(rows)]
        try:
            encoded_rows = self._scorer.encode_records(records, notes)
        except CellError as error:
            raise InputError(f"Row {error.row + 1}: {error}") from None
        predictions = self._scorer.predict_rows(encoded_rows)
        result: dict[str, Any] = dict(self.head.format_columns(predictions))
        if explain:
            result["baselines"], result["contributions"] = self._explain_rows(encoded_rows, predictions)
        result["ignored"] = list(notes.ignored)[:_MAX_IGNORED_COUNT]
        result["blank"] = self._sort_columns(notes.blank)
        result["out_of_range"] = self._sort_columns(notes.out_of_range)
        return result

    def score_file(
        self, source: Source, options: ReaderOptions | None = None, ignored: dict[str, None] | None = None
    ) -> Iterator[list[float]]:
        """Yield the scores of the rows of `source` in batches. The arguments are those of `predict_batches`."""
        for predictions in self.predict_batches(source, options, ignored):
            yield self.head.format_columns(predictions)["scores"]

    def score_batches(
        self, source: Source, options: ReaderOptions | None, notes: InputNotes, explain: bool = False
    ) -> Iterator[list[dict[str, Any]]]:
        """Yield one result for each row of `source`, in batches. `explain` adds `baseline` and `contributions`."""
        for rows in self._encode_batches(source, options, notes):
            predictions = self._scorer.predict_rows(rows)
            results = self.head.format_results(predictions)
            if explain:
                for result, *explanation in zip(results, *self._explain_rows(rows, predictions), strict=True):
                    result["baseline"], result["contributions"] = explanation
            yield results

    def predict_batches(
        self,
        source: Source,
        options: ReaderOptions | None = None,
        ignored: dict[str, None] | None = None,
        row_count: int | None = None,
    ) -> Iterator[FloatArray]:
        """Yield the predictions for the first `row_count` rows of `source`, or for all, in order.

        The first unseen values are added to `ignored`.
        """
        notes = InputNotes({} if ignored is None else ignored)
        return map(self._scorer.predict_rows, self._encode_batches(source, options, notes, row_count))

    def predict_records(self, rows: list[Record], ignored: dict[str, None]) -> FloatArray:
        """Return one prediction for each of `rows`: a number, a probability, or a probability for each class."""
        return self._scorer.predict_rows(self._scorer.encode_records(rows, InputNotes(ignored)))

    def list_explained_columns(self) -> list[str]:
        """Return the keys of `contributions`, in order."""
        return list(self._scorer.columns)

    def _load_scorer(self, version: VersionDirectory) -> TableScorer:
        features = FeaturePipeline.load(version)
        form: TableForm
        if version.has_component("network"):
            form = Network.load(version)
        elif version.has_component(BLEND_COMPONENT):
            form = Blend.load(version)
        else:
            form = (OneVsRestQuadratic if self.target.classes else Quadratic).load(version)
        cnn_count = sum(isinstance(featurizer, CnnTextFeaturizer) for featurizer in features.featurizers)
        cnns = [load_encoder(version, f"cnn-{index}") for index in range(cnn_count)]
        pretrained = PretrainedEncoder.load(version).encode if version.has_component(ENCODER_COMPONENT) else None
        scorer = TableScorer(features, form, self.target, self.head, cnns, pretrained)
        if not version.has_component(IMPUTER_COMPONENT):
            return scorer
        return replace(
            scorer,
            imputer=version.read_component(IMPUTER_COMPONENT, Imputer),
            unknown_columns=version.read_component(UNKNOWN_COLUMNS_COMPONENT, UnknownColumns),
        )

    def _explain_rows(self, rows: EncodedRows, predictions: FloatArray) -> tuple[list[float], list[dict[str, float]]]:
        baselines, contributions = compute_contributions(self._scorer, rows, predictions)
        return baselines.tolist(), [dict(zip(self._scorer.columns, row, strict=True)) for row in contributions.tolist()]

    def _sort_columns(self, names: dict[str, None]) -> list[str]:
        return [name for name in self.columns if name in names] if names else []

    def _encode_batches(
        self, source: Source, options: ReaderOptions | None, notes: InputNotes, row_count: int | None = None
    ) -> Iterator[EncodedRows]:
        with open_table(source, options, self._schema.columns) as table:
            file_columns = self._find_columns(table)
            time_format = options.time_format if options else None
            normalizer = DialectNormalizer(table, file_columns, self.features.schema, time_format)
            first_row = 0
            for batch in table.read_batches(list(file_columns.values()), _BATCH_SIZE):
                end = None if row_count is None else row_count - first_row
                if end == 0:
                    return
                columns = {name: cells[:end] for name, cells in zip(file_columns, batch, strict=True)}
                normalizer.normalize_batch(columns, first_row)
                records = [dict(zip(file_columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
                batch_notes = notes if len(notes.ignored) < _MAX_IGNORED_COUNT else replace(notes, ignored={})
                try:
                    yield self._scorer.encode_records(records, batch_notes)
                except CellError as error:
                    raise InputError(f"{table.name}, {table.locate_row(first_row + error.row)}: {error}") from None
                first_row += len(records)

    def _find_columns(self, table: Table) -> dict[str, str]:
        """Return the name in `table` of each of the model's columns.

        A missing column is an error, because it is more likely a sign of the wrong file than of blank values.
        """
        file_columns = {name: column for name in self.columns if (column := table.find_column(name))}
        side_columns = {name for side_table in self.features.side_tables for name in side_table.columns}
        missing_columns = [name for name in self.columns if name not in file_columns and name not in side_columns]
        if missing_columns:
            raise InputError(
                f"{table.name} lacks the column {quote_values(missing_columns)}. "
                f"Its columns are {quote_values(table.columns, 30)}. "
                "Add it, with blank cells if the values are not known."
            )
        return file_columns
