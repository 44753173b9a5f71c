"""Merge two name indexes with array operations, so that adding a few names does not tokenize all names again."""

from itertools import zip_longest

import numpy as np

from factorline.arrays import IntArray, find_run_offsets
from factorline.features.text.mentions import NameIndex
from factorline.retrieval.splice import IdMap


def merge_name_indexes(old: NameIndex, old_labels: IntArray, new: NameIndex, new_labels: IntArray) -> NameIndex:
    """`old_labels` and `new_labels` map the labels of `old` and `new` to the result's. A label of -1 is dropped.

    The terms of a dropped label stay, unused. The words and stems of `old` must be sorted, as those of the result
    are. A label's signals are summed in the order of its terms, so they are bit for bit independent of edit order.
    """
    words, word_terms = _merge_terms(old.words, new.words, 1)
    stems, stem_terms = _merge_terms(old.stems, new.stems, 1 + len(words))
    # For `old` and for `new`: the merged term of each of its terms. They grow by one depth of the trie at a time.
    term_maps = [np.concatenate(([0], *terms)) for terms in zip(word_terms, stem_terms, strict=True)]
    edges = [old.edges[:0]]
    term_count = 1 + len(words) + len(stems)
    for source_edges in zip_longest(_split_edges_by_depth(old), _split_edges_by_depth(new), fillvalue=edges[0]):
        mapped_edges = [
            term_map[keys >> 32] << 32 | term_map[keys & 0xFFFFFFFF]
            for term_map, keys in zip(term_maps, source_edges, strict=True)
        ]
        merged_edges = np.sort(np.concatenate(mapped_edges), kind="stable")  # A stable sort is fast on sorted runs.
        merged_edges = merged_edges[find_run_offsets(merged_edges)[:-1]]
        edges.append(merged_edges)
        term_maps = [
            np.append(term_map, term_count + merged_edges.searchsorted(keys))
            for term_map, keys in zip(term_maps, mapped_edges, strict=True)
        ]
        term_count += len(merged_edges)

    terms = np.concatenate((term_maps[0].repeat(np.diff(old.bounds)), term_maps[1].repeat(np.diff(new.bounds))))
    labels = np.concatenate((old_labels[old.labels], new_labels[new.labels]))
    order = terms.argsort(kind="stable")
    order = order[labels[order] >= 0]
    terms = terms[order]
    weights = np.hstack((old.weights, new.weights)).take(order, axis=1)
    is_name = np.bincount(terms, weights[1], term_count) > 0
    indptr = np.bincount(terms + 1, minlength=term_count + 1).cumsum()
    return NameIndex(words, stems, np.concatenate(edges), is_name, indptr, labels[order], weights)


def _merge_terms(old: list[str], new: list[str], first_term: int) -> tuple[list[str], tuple[IntArray, IntArray]]:
    """Return the sorted union of `old` and `new`, and the terms of both in it, counted from `first_term`."""
    term_map, remap_terms = IdMap({}, first_term, old).add_keys(new)
    return term_map.added, (remap_terms(first_term + np.arange(len(old))), term_map.get_indices(new))


def _split_edges_by_depth(names: NameIndex) -> list[IntArray]:
    """Return the trie's edges that form phrases of two terms, those that form phrases of three, and so on."""
    first_phrase = 1 + len(names.words) + len(names.stems)
    edges_by_depth = []
    start = 0
    while start < len(names.edges):
        stop = int(names.edges.searchsorted((first_phrase + start) << 32))
        edges_by_depth.append(names.edges[start:stop])
        start = stop
    return edges_by_depth
