"""Hashes of the users, documents and texts that a deletion can name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal

import numpy as np

from factorline.arrays import IntArray

SubjectKind = Literal["user", "document", "text"]


def hash_subject(kind: SubjectKind, value: str) -> str:
    """Stands for an id or a text in the records, so that a tombstone does not store the deleted value."""
    plain = " ".join(value.split()) if kind == "text" else value.strip()
    return blake2b(plain.encode(errors="replace"), digest_size=16, person=kind.encode()).hexdigest()


def list_spellings(kind: SubjectKind, value: str) -> list[str]:
    """Return every spelling of `value`. An integer id has two, `7` and `7.0`, as data frames export either."""
    if kind == "text":
        return [value]
    integer = value.strip().removesuffix(".0")
    return [integer, f"{integer}.0"] if integer.removeprefix("-").isdigit() else [value]


@dataclass(frozen=True)
class SubjectHasher:
    """Hashes ids so that those that a training reads as one id share a hash."""

    folds_users: bool = False
    """The user column has the type `category`, whose values ignore letter case and spacing."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "SubjectHasher":
        column_types = settings.get("column_types")
        if not column_types:
            return cls()
        from factorline.tasks.predict.erase import find_user_column

        return cls(column_types.get(find_user_column(column_types, settings)) == "category")

    def compute_hashes(self, kind: SubjectKind, value: str) -> list[str]:
        """Return the hash of each spelling of `value`, the canonical one first. A tombstone on any deletes it."""
        spellings = list_spellings(kind, value)
        if kind == "user" and self.folds_users:
            from factorline.schema.values import normalize_category

            spellings = list(dict.fromkeys([normalize_category(spellings[0]), *spellings]))
        return [hash_subject(kind, spelling) for spelling in spellings]

    def is_deleted(self, tombstone_hashes: frozenset[str], kind: SubjectKind, value: str) -> bool:
        return not tombstone_hashes.isdisjoint(self.compute_hashes(kind, value))

    def compute_short_hashes(self, kind: SubjectKind, values: Iterable[str | None]) -> IntArray:
        """Return the shortened canonical hash of each of `values`, or 0 for None."""
        return shorten_hashes("0" if value is None else self.compute_hashes(kind, value)[0] for value in values)


def shorten_hashes(hashes: Iterable[str]) -> IntArray:
    """Return the first 60 bits of each of the hexadecimal `hashes`, which is the form that a version stores."""
    return np.fromiter((int(digest[:15], 16) for digest in hashes), dtype=np.int64)
