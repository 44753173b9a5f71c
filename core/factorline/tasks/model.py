"""The base class of the loaded versions of all tasks."""

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from factorline.artifacts.copies import TemporaryVersion, copy_version
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.manifest import Manifest
from factorline.errors import InputError, InputWarning
from factorline.io.options import inherit_reader_options
from factorline.job_config import ProgressListener
from factorline.progress_display import open_progress_listener
from factorline.tasks.file_predictor import BulkOptions, FilePredictor, NoticeCallback
from factorline.tasks.report_html import DisplayableReport, render_report

FrameT = TypeVar("FrameT")


class Model:
    task: str
    file_predictor_class: ClassVar[type[FilePredictor[Any]]]
    requires_worker_thread = False
    """Whether it runs a neural encoder, which takes too long for an event loop: milliseconds per text."""
    temporary_version: TemporaryVersion | None = None
    """If the version directory is temporary, it exists as long as this model or a copy of it does."""

    def __init__(self, version: VersionDirectory, manifest: Manifest) -> None:
        self.version_directory = version
        self.settings: dict[str, Any] = manifest["settings"]
        self.report: dict[str, Any] = DisplayableReport(version.read_json("report"))

    def __repr__(self) -> str:
        location = "not saved" if self.temporary_version else str(self.version_directory.path)
        return f"<{type(self).__name__} ({location})>"

    def _repr_html_(self) -> str:
        return render_report(self.report)

    def predict(
        self,
        frame: FrameT,
        *,
        top: int = 10,
        threshold: float = 0.0,
        explain: bool = False,
        include_seen: bool = False,
        only: Iterable[str] | None = None,
        filter: dict[str, Any] | None = None,
        boost: list[dict[str, Any]] | None = None,
        max_per: dict[str, int] | None = None,
        keep_columns: bool = False,
        progress: ProgressListener | bool = False,
        **reader_options: Any,
    ) -> FrameT:
        """Return a frame of the same library with one row for each row of `frame`, and with its index if it has one.

        Values that the model does not know are named in an `InputWarning`.

        Args:
            frame: A pandas or polars DataFrame or a pyarrow Table, with the columns that `factorline predict` reads.
            top: The maximum number of labels or items for a row.
            threshold: The minimum probability of a label.
            explain: Whether to add the evidence for each label or item, or each column's contribution to a score.
            include_seen: Whether to recommend items that the user has seen.
            only: The ids of the items to rank.
            filter: Conditions on the items' attributes, as for `recommend`.
            boost: Weights to add to the scores of matching items, as for `recommend`.
            max_per: By column, the maximum number of items that share a value.
            keep_columns: Whether the result starts with the columns of `frame`.
            progress: True shows a progress bar. A function receives the progress messages.
            reader_options: Column names that differ from the training data's, such as `user_column`.
        """
        from factorline.bulk import predict_frame

        options = BulkOptions(
            inherit_reader_options(self.settings, reader_options),
            top=top,
            threshold=threshold,
            explain=explain,
            include_seen=include_seen,
            only=only if only is None or isinstance(only, str) else list(only),  # type: ignore[arg-type]
            filter=filter,
            boost=boost,
            max_per=max_per,
            keep_columns=keep_columns,
        )
        notices: list[str] = []
        with open_progress_listener(progress) as listener:
            predictions = predict_frame(self, frame, options, notices.append, listener)
        for notice in notices:
            warnings.warn(notice, InputWarning, stacklevel=2)
        return predictions

    def save(self, directory: str | PathLike[str]) -> None:
        """Copy the trained version to `directory`, which must not exist. Catalogue edits are not part of it."""
        copy_version(self.version_directory.path, Path(directory))

    def create_file_predictor(self, options: BulkOptions, report_notice: NoticeCallback) -> FilePredictor[Any]:
        return self.file_predictor_class(self, options, report_notice)


def validate_top(top: int) -> None:
    if not isinstance(top, int) or top < 1:
        raise InputError(f"top is a whole number of at least 1, not {top!r}.")
