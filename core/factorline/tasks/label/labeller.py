"""A trained `label` model, whose methods correspond to the routes."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.manifest import Manifest
from factorline.errors import InputError, NotFoundError
from factorline.features.text.scanner import TokenBatch
from factorline.io.labels import normalize_label_id
from factorline.retrieval.splice import IdMap
from factorline.schema.label_entry import NULL_LABEL_ID, LabelEntry
from factorline.schema.markup import locate_spans
from factorline.schema.record import Record
from factorline.scoring.calibration import Calibration
from factorline.tasks.label.documents import Document, Documents, DocumentSchema
from factorline.tasks.label.file_predictor import LabelFilePredictor
from factorline.tasks.label.label_list import (
    LabelList,
    apply_edit,
    apply_label_edits,
    get_segment_entry,
    has_removed_name,
    merge_entry_fields,
)
from factorline.tasks.label.ranker import (
    LabelPipeline,
    LabelQueries,
    create_label_pipeline,
    find_contributions,
    find_evidence,
    find_similar_labels,
)
from factorline.tasks.label.report import LabelReport
from factorline.tasks.label.scorer import TextScorer
from factorline.tasks.label.segment import SegmentEditor
from factorline.tasks.label.vocabulary import LabelFilter, LabelVocabulary
from factorline.tasks.label.zero_shot import ZERO_SHOT_COMPONENT, ZeroShotScorer
from factorline.tasks.model import Model, validate_top

_MAX_IGNORED_COUNT = 100
_MAX_BATCH_PAIR_COUNT = 500_000
"""A filter can make the pipeline retrieve every label that it leaves out, for each document of a batch."""
_OPTIONAL_FIELDS = ("translations", "broader", "related")


class Labeller(Model):
    task: Literal["label"] = "label"
    file_predictor_class = LabelFilePredictor
    report: LabelReport  # type: ignore[assignment]

    def __init__(self, version: VersionDirectory, manifest: Manifest) -> None:
        super().__init__(version, manifest)
        self.threshold = self.report["threshold"]
        self.calibrated = self.report.get("calibrated", self.report["documents"] > 0)
        self.schema = DocumentSchema.load(version, self.settings)
        self.labels = version.read_component("labels", LabelList)
        scorer_class = ZeroShotScorer if version.has_component(ZERO_SHOT_COMPONENT) else TextScorer
        self.scorer = scorer_class.load(version)
        calibration = version.read_component("calibration", Calibration)
        self.pipeline = create_label_pipeline(self.scorer, self.labels.ids, self.labels.hidden, calibration)
        self.requires_worker_thread = self.scorer.requires_worker_thread
        self.words = [0.0, 0.0]
        """The number of words in all requests so far, and the number of unknown ones. Edited copies share it."""
        self._trained_labels = self.labels
        self._added_ids_by_key: dict[str, str] = {}
        self._edited_synonyms: dict[str, tuple[str, ...] | None] = {}
        self.label([""])  # Builds the lookup tables now, and not during the first request.

    @property
    def positions(self) -> IdMap:
        return self.pipeline.overlay.id_map

    @property
    def label_count(self) -> int:
        return len(self.labels.ids) - (NULL_LABEL_ID in self.positions)

    @cached_property
    def _segment_editor(self) -> SegmentEditor:
        return SegmentEditor(self.scorer, self._trained_labels.counts)

    @cached_property
    def _listed_entries(self) -> dict[str, LabelEntry]:
        return {entry["id"]: LabelEntry(**entry) for entry in self.version_directory.read_json("catalog")}

    @cached_property
    def vocabulary(self) -> LabelVocabulary:
        return LabelVocabulary(self._listed_entries.values(), self.settings.get("language"))

    @cached_property
    def _trained_ids_by_key(self) -> dict[str, str]:
        """For each value of `normalize_label_id`, the id with the most examples."""
        ids = self._trained_labels.ids
        order = np.argsort(-self._trained_labels.counts, kind="stable")[::-1].tolist()
        return {normalize_label_id(ids[index]): ids[index] for index in order}

    def resolve_id(self, label_id: str) -> str:
        """Return the model's spelling of `label_id`, ignoring letter case, or `label_id` itself if it is new."""
        if label_id in self.positions:
            return label_id
        key = normalize_label_id(label_id)
        return self._trained_ids_by_key.get(key) or self._added_ids_by_key.get(key, label_id)

    def list_catalog_entries(self) -> list[LabelEntry]:
        """Return the entries of the label file that the version was trained with, and those edited since."""
        return list((self._listed_entries | dict(sorted(self.pipeline.overlay.entries.items()))).values())

    def entries(self, ids: Iterable[str] | None = None) -> list[dict[str, Any]]:
        """Return every label, or those of `ids` that are labels, each with its number of training examples."""
        labels = self.labels
        edited_entries = self.pipeline.overlay.entries
        entries = []
        for index in range(len(labels.ids)) if ids is None else map(self.positions.get, ids):
            if index is not None and labels.ids[index] != NULL_LABEL_ID:
                label_id = labels.ids[index]
                entry = edited_entries.get(label_id) or self._listed_entries.get(label_id)
                entry = entry or LabelEntry(label_id, labels.names[index])
                fields = {name: value for name, value in vars(entry).items() if value or name not in _OPTIONAL_FIELDS}
                entries.append(fields | {"examples": int(labels.counts[index])})
        return entries

    def edited(self, edits: Iterable[Mapping[str, Any]]) -> Self:
        """Return a model that shares this one's arrays, in which `edits` add, rename or hide labels without training.

        An entry replaces any earlier edit of its id, and its cost does not grow with the number of earlier edits.
        """
        entries = {}
        segment_entries = {}
        added_ids_by_key = self._added_ids_by_key.copy()
        edited_synonyms = self._edited_synonyms.copy()
        for edit in edits:
            label_id = self.resolve_id(merge_entry_fields(None, edit).id)
            if label_id not in self.positions:
                label_id = added_ids_by_key.setdefault(normalize_label_id(label_id), label_id)
            original = self.get_trained_entry(label_id)
            entries[label_id] = apply_edit(original, {**edit, "id": label_id})
            edited_synonyms[label_id] = None if edit.get("synonyms") is None else entries[label_id].synonyms
            segment_entries[label_id] = get_segment_entry(entries[label_id], original)
        hidden_ids = [id for id, entry in entries.items() if entry.hidden]
        stale_ids = [id for id, entry in entries.items() if has_removed_name(entry, self.get_trained_entry(id))]
        overlay, remap_indices = self.pipeline.overlay.apply_edits(entries, hidden_ids, stale_ids)
        if overlay.segment or any(segment_entries.values()):  # Most edits only hide a label.
            overlay = self._segment_editor.update_segment(overlay, segment_entries)
        model = copy(self)
        model.labels = apply_label_edits(self.labels, overlay, remap_indices, entries)
        model.pipeline = replace(self.pipeline, overlay=overlay)
        model._added_ids_by_key = added_ids_by_key
        model._edited_synonyms = edited_synonyms
        return model

    def label(
        self,
        documents: Iterable[Document] | str,
        top: int = 10,
        threshold: float = 0.0,
        explain: bool = False,
        *,
        language: str | None = None,
        only: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        only_under: Iterable[str] | None = None,
        exclude_under: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """Rank labels for each of `documents`. One that has neither a word nor a known feature value gets none.

        Args:
            documents: Each is a text, `{"id": ..., "text": ...}`, or a row with the training file's columns.
            top: The maximum number of labels for a document.
            threshold: The minimum probability of a label.
            explain: Whether to add the spans of the joined text that support each label, and what each feature
                column adds to it.
            language: The language of the labels' names in the answer, among those of the label file.
            only: If given, the ids of the labels that may be returned. No filter changes a score.
            exclude: The ids of labels that are not returned.
            only_under: Like `only`, for these labels and all narrower ones. The two lists add up.
            exclude_under: Like `exclude`, for these labels and all narrower ones.
        """
        validate_top(top)
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is a probability from 0 to 1, not {threshold}.")
        translated_names = self.vocabulary.get_translated_names(language) if language else None
        ignored: dict[str, None] = {}
        pipeline = self.pipeline
        if not (only is exclude is only_under is exclude_under is None):
            pipeline = self._filter_pipeline(LabelFilter(only, exclude, only_under, exclude_under), ignored)
        document_ids, raw_documents = self._parse_documents(documents, ignored)
        texts, records = self.prepare_documents(raw_documents)
        label_ids = self.labels.ids
        label_names = self.labels.names
        results = []
        max_batch_size = 1 + _MAX_BATCH_PAIR_COUNT // (1 + len(pipeline.overlay.hidden) - len(self.labels.hidden))
        for batch, encoded in self.scorer.iterate_batches(texts, records, max_batch_size):
            candidates = pipeline.rank(LabelQueries(texts[batch], encoded), top)
            self._count_words(encoded.scan)
            rankings = zip(
                encoded.has_input.tolist(),
                candidates.indices.tolist(),
                candidates.scores.round(6).tolist(),
                candidates.signals["mentioned"].tolist(),
                strict=True,
            )
            for row, (has_input, labels, scores, mentions) in enumerate(rankings, batch.start):
                hits = [
                    {"id": label_ids[label], "name": label_names[label], "score": score, "mentioned": is_mentioned}
                    for label, score, is_mentioned in zip(labels, scores, mentions, strict=True)
                    if has_input and score >= threshold
                ]
                if translated_names:
                    for hit in hits:
                        hit["name"] = translated_names.get(hit["id"], hit["name"])
                if explain and hits:
                    query = encoded.queries[row - batch.start]
                    self._explain_hits(hits, labels[: len(hits)], texts[row], query, records[row] if records else {})
                    self._locate_evidence(hits, raw_documents.select_rows([row]), texts[row])
                results.append({"id": document_ids[row], "labels": hits})
        return {
            "threshold": self.threshold,
            "calibrated": self.calibrated,
            "results": results,
            "ignored": list(ignored)[:_MAX_IGNORED_COUNT],
        }

    def embed(self, documents: Iterable[Document] | str) -> dict[str, Any]:
        """Return `vectors`: for each of `documents`, the vector that its labels are searched with, at unit length.

        A document of which the model knows nothing gets a constant vector, since search engines refuse a zero one.
        """
        ignored: dict[str, None] = {}
        _, raw_documents = self._parse_documents(documents, ignored)
        vectors = []
        for _, encoded in self.scorer.iterate_batches(*self.prepare_documents(raw_documents)):
            queries = np.where(encoded.queries.any(axis=1, keepdims=True), encoded.queries, 1.0).astype(np.float64)
            vectors += (queries / np.linalg.norm(queries, axis=1, keepdims=True)).round(8).tolist()
        return {"vectors": vectors, "ignored": list(ignored)[:_MAX_IGNORED_COUNT]}

    def prepare_documents(self, documents: Documents) -> Documents:
        """Return `documents` as `scorer` reads them."""
        return documents.strip_markup(self.schema.text_columns) if self.scorer.rules.strips_markup else documents

    def list_ignored(self, documents: Iterable[Document]) -> list[str]:
        """Validate `documents` as `label` does, and return its `ignored` without ranking anything."""
        ignored: dict[str, None] = {}
        self._parse_documents(documents, ignored)
        return list(ignored)[:_MAX_IGNORED_COUNT]

    def find_unseen_values(self, documents: Documents) -> dict[str, None]:
        """Return an ordered set of messages that name the feature values of `documents` that training did not have.

        Raises:
            InputError: A feature value has the wrong type.
        """
        messages: dict[str, None] = {}
        if self.scorer.field_encoder and documents.records:
            self.scorer.field_encoder.featurizer.encode_feature_columns(documents.records, messages)
        return messages

    def similar(self, id: str, top: int = 10, exclude: Iterable[str] | None = None) -> dict[str, Any]:
        """Return the `top` labels whose vectors have the highest cosines with that of the label `id`.

        With `exclude`, those ids are left out, and `ignored` names the unknown ones.
        """
        validate_top(top)
        if id not in self.positions or id == NULL_LABEL_ID:
            raise NotFoundError(f"There is no label with the id {id[:200]!r}.")
        if isinstance(exclude, str):
            raise InputError("exclude is a list of label ids.")
        excluded_ids = set(exclude or ())
        label_index = self.positions[id]
        indices, cosines = find_similar_labels(self.scorer, self.pipeline.overlay, label_index, top + len(excluded_ids))
        items = [
            {"id": self.labels.ids[index], "name": self.labels.names[index], "score": round(cosine, 6)}
            for index, cosine in zip(indices.tolist(), cosines.tolist(), strict=True)
            if self.labels.ids[index] not in excluded_ids
        ]
        answer: dict[str, Any] = {"items": items[:top]}
        if exclude is not None:
            unknown_ids = sorted(label for label in excluded_ids if label not in self.positions)
            answer["ignored"] = [f"label {label[:80]!r}" for label in unknown_ids]
        return answer

    def get_edited_synonyms(self, label_id: str) -> tuple[str, ...] | None:
        """Return the synonyms that the label's current edit sets, or None if it sets none."""
        return self._edited_synonyms.get(label_id)

    def get_trained_entry(self, id: str) -> LabelEntry | None:
        """Return the version's entry without live edits, or None if the version lacks the label."""
        names = self._trained_labels.names
        index = self.positions.get(id, len(names))
        return self._listed_entries.get(id) or (LabelEntry(id, names[index]) if index < len(names) else None)

    def _parse_documents(
        self, documents: Iterable[Document] | str, ignored: dict[str, None]
    ) -> tuple[list[str | None], Documents]:
        """Return the ids and the contents of `documents`. Unused fields and values add messages to `ignored`."""
        document_list = [documents] if isinstance(documents, str | Mapping) else documents
        document_ids, contents = self.schema.parse_documents(document_list, ignored)
        ignored |= self.find_unseen_values(contents)
        return document_ids, contents

    def _filter_pipeline(self, label_filter: LabelFilter, ignored: dict[str, None]) -> LabelPipeline:
        """Return a pipeline in which the labels that `label_filter` leaves out are hidden."""
        overlay = self.pipeline.overlay
        hidden = np.union1d(
            overlay.hidden, self.vocabulary.find_excluded_indices(label_filter, self.positions, ignored)
        )
        return replace(self.pipeline, overlay=replace(overlay, hidden=hidden))

    def _locate_evidence(self, hits: list[dict[str, Any]], raw_document: Documents, text: str) -> None:
        """Make the evidence of `hits`, which was found in `text`, refer to the one `raw_document` as it was sent."""
        (raw_text,) = raw_document.texts
        spans = [span for hit in hits for span in hit["evidence"]]
        if text != raw_text:
            offsets = locate_spans(raw_text, [(span["start"], span["end"]) for span in spans])
            for span, (start, end) in zip(spans, offsets, strict=True):
                span.update(text=raw_text[start:end], start=start, end=end)
        if raw_document.records:
            for span in spans:
                field_name = self.schema.find_text_field(raw_text, raw_document.records[0], span["start"])
                if field_name:
                    span["field"] = field_name

    def _explain_hits(
        self, hits: list[dict[str, Any]], labels: list[int], text: str, query: FloatArray, record: Record
    ) -> None:
        """Add `evidence` to each of `hits`, whose indices are `labels`, and `contributions` for feature values."""
        overlay = self.pipeline.overlay
        for hit, spans in zip(hits, find_evidence(self.scorer, overlay, text, query, labels, record), strict=True):
            hit["evidence"] = spans
        if record.keys() & self.schema.feature_columns:
            contributions = find_contributions(self.scorer, overlay, text, labels, record)
            for hit, label_contributions in zip(hits, contributions, strict=True):
                hit["contributions"] = label_contributions

    def _count_words(self, scan: TokenBatch) -> None:
        word_count = sum(scan.word_counts.tolist())
        self.words[0] += word_count
        self.words[1] += word_count - float(scan.word_counts @ scan.known_fractions)
