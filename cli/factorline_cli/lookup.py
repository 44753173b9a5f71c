"""Resolve a command's home, version and reader options from its arguments."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Context

from factorline.errors import NotFoundError
from factorline_cli.options import get_explicit_options

if TYPE_CHECKING:
    from factorline.settings import ReaderOptions
    from factorline_service.home import Home


def open_home(directory: Path, model_name: str | None = None, *, verify_owner: bool = True) -> "Home":
    """Open an existing home. Raise NotFoundError instead of creating an empty one at a mistyped `directory`."""
    from factorline_service.settings import ServiceSettings

    if not ServiceSettings().database_url and not (directory / "records.sqlite").expanduser().exists():
        problem = f"no model named {model_name!r}, and no home" if model_name else "no home"
        raise NotFoundError(
            f"There is {problem} at {directory}. Start with `factorline train`, or point --home at the right directory."
        )

    from factorline_service.home import Home

    return Home(directory, verify_owner=verify_owner)


def is_version_path(name: str) -> bool:
    """Return whether `name` is a path: it has a separator, which no model name has, or it contains a manifest."""
    return Path(name).name != name or (Path(name) / "manifest.json").is_file()


def build_reader_options(settings: dict[str, Any], context: Context) -> "ReaderOptions":
    from factorline.io.options import inherit_reader_options
    from factorline.settings import ReaderOptions

    return inherit_reader_options(settings, get_explicit_options(context, ReaderOptions.model_fields))
