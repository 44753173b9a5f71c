"""Map dataclass fields to the keys under which they are stored, so that renaming a field does not change a format."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

DEFAULT_KIND = "data"
"""The kind of a component whose loader has no choice between classes."""
_METADATA_KEY = "stored_key"

InstanceT = TypeVar("InstanceT")


def stored_as(key: str, *, default: Any = MISSING, default_factory: Callable[[], Any] | None = None) -> Any:
    """Declare a dataclass field that is stored under `key`. A field without a declaration is stored under its name.

    Args:
        key: The key on disk. It never changes after a release has written it.
        default: The field's default, which also applies to versions that lack the key.
        default_factory: Creates a mutable default.
    """
    metadata = {_METADATA_KEY: key}
    if default_factory is not None:
        return field(default_factory=default_factory, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, field_specifiers=(stored_as, field))
def stored_dataclass(cls: type[InstanceT]) -> type[InstanceT]:
    """Like `dataclass(frozen=True)`, but a type checker does not take `stored_as(key)` for a default value."""
    return dataclass(frozen=True)(cls)


def get_stored_keys(class_or_instance: Any) -> dict[str, str]:
    """Return the stored key of each field name of a dataclass."""
    return {entry.name: entry.metadata.get(_METADATA_KEY, entry.name) for entry in fields(class_or_instance)}


def get_stored_kind(class_or_instance: Any) -> str:
    """Return the class variable `stored_kind`, which identifies a class on disk, or `DEFAULT_KIND` without one."""
    return getattr(class_or_instance, "stored_kind", DEFAULT_KIND)


def to_stored(instance: Any) -> dict[str, Any]:
    """Return the field values of a dataclass instance by stored key. Nested values are not converted."""
    return {key: getattr(instance, name) for name, key in get_stored_keys(instance).items()}


def from_stored(cls: type[InstanceT], values: Mapping[str, Any]) -> InstanceT:
    """Create an instance of the dataclass `cls` from `values` by stored key.

    Raises:
        TypeError: `values` has a key that `cls` does not declare, or lacks one that has no default.
    """
    names_by_key = {key: name for name, key in get_stored_keys(cls).items()}
    unknown_keys = values.keys() - names_by_key.keys()
    if unknown_keys:
        raise TypeError(f"{cls.__name__} declares no stored key {min(unknown_keys)!r}.")
    return cls(**{names_by_key[key]: value for key, value in values.items()})
