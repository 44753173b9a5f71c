"""Derive the reader options for a new file from a trained version's settings."""

from collections.abc import Mapping
from typing import Any

from factorline.settings import ReaderOptions


def inherit_reader_options(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> ReaderOptions:
    """Return the reader options in a version's `settings`, updated with the user's `overrides`.

    The encoding and the sheet are specific to one file and are not inherited: they could silently misread another.
    """
    inherited = {name: settings.get(name) for name in ReaderOptions.model_fields if name not in ("encoding", "sheet")}
    return ReaderOptions.from_values(**inherited | dict(overrides))
