"""The labeller's segment of the catalogue overlay: a small scorer for labels that are new or have new names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import faiss
import numpy as np

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray
from factorline.features.text.mentions import NameIndex
from factorline.features.text.names import build_label_text, build_name_index
from factorline.retrieval.index import VectorIndex
from factorline.retrieval.overlay import CatalogOverlay
from factorline.retrieval.splice import IdMap, Splice
from factorline.schema.label_entry import LabelEntry
from factorline.tasks.label.label_names import NameStatistics
from factorline.tasks.label.name_merge import merge_name_indexes
from factorline.tasks.label.scorer import TextScorer
from factorline.tasks.label.zero_shot import ZeroShotScorer

_TYPICAL_CORPUS_WORD_COUNT = 1e6


@dataclass(frozen=True)
class LabelSegment:
    """A new label is scored as a version scores one without examples: by its name, with the rarest labels' bias.

    A renamed label keeps its learned parameters, and its new name counts as a mention too. A label that lost a name
    is stale, so only the segment scores it. If it has no examples, its vector is encoded from its remaining names.
    """

    scorer: TextScorer
    name_statistics: NameStatistics
    replaced_count: int
    """How many rows have been replaced or removed since the last rebuild. Each left unused terms in the name index."""


LabelOverlay = CatalogOverlay[LabelEntry, LabelSegment]


class SegmentEditor:
    """Builds the segments of one version, each from the previous one."""

    def __init__(self, scorer: TextScorer, example_counts: IntArray) -> None:
        """`scorer` is the version's, and `example_counts` has the number of training documents of each label."""
        if isinstance(scorer, ZeroShotScorer) and not example_counts.all():
            is_rarest = example_counts == 0
        else:
            is_rarest = example_counts == example_counts[example_counts > 0].min()
        self._scorer = scorer
        self._example_counts = example_counts
        self._cold_start_weights = scorer.get_cold_start_weights(is_rarest)
        self._cold_start_bias = scorer.index.vectors[is_rarest, -1].mean()
        # Words are listed by descending frequency, so Zipf's law estimates their counts.
        self._word_counts = {
            word: int(_TYPICAL_CORPUS_WORD_COUNT / rank) for rank, word in enumerate(scorer.lexicon.words, 1)
        }

    def update_segment(self, overlay: LabelOverlay, segment_entries: Mapping[str, LabelEntry | None]) -> LabelOverlay:
        """Return `overlay` with `segment_entries` in its segment. An entry of None removes the label from it.

        Only the labels that change are encoded. The other rows are copied.
        """
        previous = overlay.segment
        statistics = previous.name_statistics if previous else NameStatistics()
        changes = {id: entry for id, entry in segment_entries.items() if entry != statistics.entries.get(id)}
        if not changes:
            return overlay
        new_entries = {id: entry for id, entry in changes.items() if entry}
        statistics, reindexed_ids = statistics.apply_changes(changes, new_entries)
        if not statistics.entries:
            return replace(overlay, segment=None, segment_indices=EMPTY_INDICES)
        removed_ids = changes.keys() | reindexed_ids
        replaced_count = 0
        if previous:
            replaced_count = previous.replaced_count + len(previous.name_statistics.entries.keys() & removed_ids)
        if replaced_count > len(statistics.entries):  # A rebuild costs no more than the edits since the last one.
            previous = None
            replaced_count = 0
            reindexed_ids = set(statistics.entries)

        id_map = overlay.id_map
        entries = [statistics.entries[id] for id in sorted(reindexed_ids, key=id_map.__getitem__)]
        names = list(map(statistics.get_names, entries))
        indices = id_map.get_indices(entry.id for entry in entries)
        vectors, weights = self._encode_labels(entries, names, indices, overlay.stale)

        old_indices = overlay.segment_indices if previous else EMPTY_INDICES
        splice = Splice(old_indices, id_map.get_indices(removed_ids), indices)
        if previous:
            old_names = previous.scorer.names
            vectors = splice.apply_to_array(previous.scorer.index.vectors, vectors)
            weights = splice.apply_to_array(previous.scorer.interaction.sparse_weights, weights)
        else:
            old_names = build_name_index([], {})
        new_names = build_name_index(names, self._word_counts, statistics.count_labels_by_name(names))
        rows = splice.compute_new_indices()
        name_index = merge_name_indexes(old_names, rows[: len(old_indices)], new_names, rows[len(old_indices) :])
        segment = LabelSegment(self._build_scorer(name_index, vectors, weights), statistics, replaced_count)
        return replace(overlay, segment=segment, segment_indices=splice.keys)

    def _encode_labels(
        self, entries: list[LabelEntry], names: list[tuple[str, ...]], indices: IntArray, stale: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each label's vector with its bias, and its weights in the mention term. `indices` is sorted."""
        scorer = self._scorer
        trained_indices = indices[indices < scorer.index.size]
        trained_rows = slice(len(trained_indices))
        vectors = np.full((len(entries), scorer.index.vectors.shape[1]), self._cold_start_bias, dtype=np.float32)
        vectors[trained_rows] = scorer.index.vectors[trained_indices]
        weights = np.tile(self._cold_start_weights, (len(entries), 1))
        weights[trained_rows] = scorer.interaction.sparse_weights[trained_indices]
        needs_vector = np.ones(len(entries), dtype=bool)
        needs_vector[trained_rows] = np.isin(trained_indices, stale) & (self._example_counts[trained_indices] == 0)
        texts = [build_label_text(names[row], entries[row]) for row in needs_vector.nonzero()[0].tolist()]
        if texts:
            vectors[needs_vector, :-1] = scorer.encode_labels(texts)
        return vectors, weights

    def _build_scorer(self, names: NameIndex, vectors: FloatArray, weights: FloatArray) -> TextScorer:
        exact = faiss.IndexFlatIP(vectors.shape[1])
        exact.add(vectors)  # `VectorIndex.from_vectors` would copy them once more.
        scorer = self._scorer.replace_labels(names, VectorIndex(exact), weights)
        word_terms = IdMap({}, 1, names.words)
        stem_terms = IdMap({}, 1 + len(names.words), names.stems)
        scorer.scanner = self._scorer.scanner.copy_with_terms(word_terms, stem_terms)
        return scorer
