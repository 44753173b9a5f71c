"""Settings as a user gives them: in a file, as options or as the fields of a form."""

from typing import Any

from factorline.errors import InputError
from factorline.settings import Settings

_ENTRY_FORMATS = {
    "event_weights": "TYPE=WEIGHT",
    "column_types": "COLUMN=TYPE",
    "groups": "GROUP=COLUMN,COLUMN",
    "encoders": "GROUP=ENCODER",
}


def validate_user_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Validate the settings in `values`, and return those that are set as JSON-compatible data."""
    unknown_names = sorted(values.keys() - Settings.model_fields.keys())
    if unknown_names:
        raise InputError(f"Unknown setting {unknown_names[0]!r}. The settings are: {', '.join(Settings.model_fields)}.")
    mappings = {
        name: _parse_mapping(name, values[name]) for name in _ENTRY_FORMATS if isinstance(values.get(name), list)
    }
    return Settings.from_values(**values | mappings).model_dump(mode="json", exclude_unset=True)


def _parse_mapping(setting: str, entries: list[Any]) -> dict[str, Any]:
    """Parse the `KEY=VALUE` `entries` of `setting`, as repeated options and form fields provide them."""
    mapping: dict[str, Any] = {}
    for entry in entries:
        key, _, value = (part.strip() for part in str(entry).rpartition("="))
        if not key or not value:
            raise InputError(f"Write each of the {setting} as {_ENTRY_FORMATS[setting]}, not {entry!r:.80}.")
        mapping[key] = [*mapping.get(key, ()), *map(str.strip, value.split(","))] if setting == "groups" else value
    return mapping
