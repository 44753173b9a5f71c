"""The languages and the hierarchy of a label file, as requests use them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from factorline.arrays import IntArray
from factorline.errors import InputError
from factorline.io.language import get_primary_language
from factorline.io.scan import quote_values
from factorline.retrieval.splice import IdMap
from factorline.schema.label_entry import NULL_LABEL_ID, LabelEntry


@dataclass(frozen=True)
class LabelFilter:
    """Lists of ids. A label must be in `only` or under one of `only_under`, unless both are None."""

    only: Iterable[str] | None = None
    exclude: Iterable[str] | None = None
    only_under: Iterable[str] | None = None
    exclude_under: Iterable[str] | None = None


class LabelVocabulary:
    def __init__(self, entries: Iterable[LabelEntry], language: str | None) -> None:
        """`language` is that of the labels' own names, if it is known."""
        self._language = get_primary_language(language) if language else None
        self._names_by_language: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._narrower_ids: defaultdict[str, list[str]] = defaultdict(list)
        for entry in entries:
            for other_language, names in entry.translations.items():
                self._names_by_language[other_language][entry.id] = names[0]
            for broader_id in entry.broader:
                self._narrower_ids[broader_id].append(entry.id)

    @property
    def languages(self) -> list[str]:
        """The language of the labels' own names, if it is known, and then the others."""
        return list(dict.fromkeys(filter(None, (self._language, *sorted(self._names_by_language)))))

    def get_translated_names(self, language: str) -> Mapping[str, str]:
        """Return the names in `language` by id. A label that is absent keeps its own name."""
        primary_language = get_primary_language(language)
        if primary_language == self._language:
            return {}
        if primary_language not in self._names_by_language:
            advice = f", or pass one of {quote_values(self.languages, 30)}" if self.languages else ""
            raise InputError(f"The labels have no names in {language[:40]!r}. Leave out `language`{advice}.")
        return self._names_by_language[primary_language]

    def find_excluded_indices(self, label_filter: LabelFilter, id_map: IdMap, ignored: dict[str, None]) -> IntArray:
        """Return the sorted indices that `label_filter` leaves out. Each unknown id adds a message to `ignored`."""

        def find_indices(ids: Iterable[str] | None, includes_narrower: bool) -> list[int]:
            if isinstance(ids, str):
                raise InputError(f"A filter of labels is a list of ids, not the string {ids[:80]!r}.")
            id_list = list(ids or ())
            for label_id in id_list:
                is_label = label_id in id_map and label_id != NULL_LABEL_ID
                if not is_label and not (includes_narrower and label_id in self._narrower_ids):
                    ignored[f"label {str(label_id)[:80]!r}"] = None
            selected_ids = self._list_descendants(id_list) if includes_narrower else id_list
            return [id_map[label_id] for label_id in selected_ids if label_id in id_map]

        is_excluded = np.full(len(id_map), label_filter.only is not None or label_filter.only_under is not None)
        is_excluded[find_indices(label_filter.only, False) + find_indices(label_filter.only_under, True)] = False
        is_excluded[find_indices(label_filter.exclude, False) + find_indices(label_filter.exclude_under, True)] = True
        return is_excluded.nonzero()[0]

    def _list_descendants(self, root_ids: list[str]) -> list[str]:
        """Return `root_ids` and all narrower ids, each once even if the hierarchy has a cycle."""
        visited_ids = set(root_ids)
        pending_ids = list(visited_ids)
        while pending_ids:
            new_ids = set(self._narrower_ids.get(pending_ids.pop(), ())) - visited_ids
            visited_ids |= new_ids
            pending_ids += new_ids
        return list(visited_ids)
