"""The input of a training job and its progress messages, in Python or across a process boundary."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from factorline.settings import Settings


@dataclass(frozen=True)
class DialectPath:
    """A path with the reader options that apply to this file alone."""

    path: Path
    dialect: dict[str, str | None]

    def __fspath__(self) -> str:
        return str(self.path)


class TrainingJobConfig(BaseModel):
    """One training. `python -m factorline_training` reads this as one line of JSON on standard input."""

    data: list[Path]
    """Files of examples, oldest first: a row with a known id supersedes the earlier one."""
    labels: Path | None = None
    items: Path | None = None
    users: Path | None = None
    vectors: Path | None = None
    """Word vectors that the text CNN starts from."""
    earlier_tables: dict[str, list[Path]] = {}
    """By role, the files that came before `labels`, `items` or `users`, oldest first. All are merged by id."""
    feedback: Path | None = None
    """JSON Lines, oldest first. For the other tasks it is one of `data` too.

    For labels, a line has `text`, `id`, and `labels` or else `accepted` and `rejected`.
    """
    edits: list[dict[str, Any]] = []
    """The catalogue's edits, one for each id, as `Model.edited` takes them."""
    checkpoints: Path | None = None
    """The directory in which a long training saves its state, and from which a second attempt resumes."""
    settings: Settings = Settings()
    spellings: dict[Path, dict[str, str | None]] = {}
    """By file, the dialect options that override those of `settings`."""
    out: Path
    """The version directory to write. It must not exist, and it appears whole or not at all."""
    baseline: Path | None = None
    """The active version, which the gate compares the new one with."""
    replaces_data: bool = True
    """False if `data` and the side tables only add to those of `baseline`."""
    force: bool = False
    """The version will be activated whatever the gate says."""

    def get_source(self, path: Path) -> "DialectPath":
        return DialectPath(path, self.spellings.get(path, {}))


class Progress(BaseModel):
    """One progress message. The pipeline's process prints each as JSON on standard output."""

    fraction: float
    """How much of the whole training is done, from 0 to 1."""
    message: str
    notice: bool = False
    """The message is a decision or a warning that should stay on the screen."""
    loss: float | None = None
    """The validation loss of an epoch that has just ended."""
    failed: bool = False
    """This is the last line, and the message says why."""
    died: bool = False
    """The failure is that a process was killed, so another attempt may succeed."""


ProgressListener = Callable[[Progress], None]
