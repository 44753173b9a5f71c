"""The names by which the segment matches edited labels. They depend on counts over all edited labels."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from factorline.features.text.names import MAX_HOMONYM_COUNT, are_mostly_codes, is_code, strip_qualifier
from factorline.schema.label_entry import LabelEntry


@dataclass(frozen=True)
class NameStatistics:
    """The counts that `list_label_names` and `build_name_index` take over a whole catalogue, updated incrementally."""

    entries: dict[str, LabelEntry] = field(default_factory=dict)
    ids_by_name: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each unqualified name, the ids of the labels that have it."""
    code_count: int = 0
    unnamed_count: int = 0

    def get_names(self, entry: LabelEntry) -> tuple[str, ...]:
        other_names = entry.list_other_names()
        return other_names if self._ignores_codes and is_code(entry) else (entry.name, *other_names)

    def count_labels_by_name(self, label_names: Sequence[Sequence[str]]) -> dict[str, int]:
        """Return how many labels have each of `label_names`, without its qualifier."""
        return {name: len(self.ids_by_name[name]) for names in label_names for name in map(strip_qualifier, names)}

    def apply_changes(
        self, removed_ids: Collection[str], new_entries: Mapping[str, LabelEntry]
    ) -> tuple["NameStatistics", set[str]]:
        """Remove `removed_ids` and add `new_entries`, whose ids are among those. Also return the ids to index again."""
        entries = self.entries.copy()
        old_entries = [entries.pop(id) for id in removed_ids if id in entries]
        entries.update(new_entries)

        new_ids_by_name = defaultdict[str, list[str]](list)
        for entry in old_entries:
            new_ids_by_name.update({name: [] for name in _list_unqualified_names(entry)})
        for entry in new_entries.values():
            for name in _list_unqualified_names(entry):
                new_ids_by_name[name].append(entry.id)

        ids_by_name = self.ids_by_name.copy()
        reindexed_ids = set(new_entries)
        for name, new_ids in new_ids_by_name.items():
            old_ids = ids_by_name.pop(name, ())
            current_ids = (*filterfalse(removed_ids.__contains__, old_ids), *new_ids)
            if current_ids:
                ids_by_name[name] = current_ids
            if (len(old_ids) > MAX_HOMONYM_COUNT) != (len(current_ids) > MAX_HOMONYM_COUNT):
                reindexed_ids.update(current_ids)

        code_change = sum(map(is_code, new_entries.values())) - sum(map(is_code, old_entries))
        unnamed_change = sum(map(_is_unnamed, new_entries.values())) - sum(map(_is_unnamed, old_entries))
        updated = NameStatistics(
            entries, ids_by_name, self.code_count + code_change, self.unnamed_count + unnamed_change
        )
        if self.code_count and updated._ignores_codes != self._ignores_codes:
            reindexed_ids.update(id for id, entry in entries.items() if is_code(entry))
        return updated, reindexed_ids

    @property
    def _ignores_codes(self) -> bool:
        return are_mostly_codes(self.code_count, self.unnamed_count)


def _list_unqualified_names(entry: LabelEntry) -> list[str]:
    return [strip_qualifier(name) for name in (entry.name, *entry.list_other_names())]


def _is_unnamed(entry: LabelEntry) -> bool:
    return entry.name == entry.id
