"""Choose among the languages of a vocabulary."""

from collections.abc import Collection

from factorline.errors import InputError
from factorline.io.scan import quote_values


def choose_language(name: str, present: Collection[str], requested: str | None) -> list[str]:
    """The tags to read, the closest first: `en` also takes `en-GB`. None if the vocabulary has no tags."""
    requested = requested and requested.lower().replace("_", "-")
    tags = sorted(present, key=lambda tag: (tag != requested, tag))
    languages = sorted({tag.partition("-")[0] for tag in tags})
    if not requested and len(languages) > 1:
        raise InputError(f"{name} has names in {quote_values(languages, 30)}. Choose one with --language.")
    chosen = [tag for tag in tags if not requested or tag.partition("-")[0] == requested.partition("-")[0]]
    if tags and not chosen:
        raise InputError(
            f"{name} has no names in {requested!r}. Set --language to one of {quote_values(languages, 30)}."
        )
    return chosen


def get_primary_language(tag: str) -> str:
    """Return `en` for `en-GB` or `EN_gb`."""
    return tag.lower().replace("_", "-").partition("-")[0]
