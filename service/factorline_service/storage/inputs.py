"""What a version was trained on, and how a new request changes that."""

from itertools import chain
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from factorline.settings import SPELLING

UpdateMode = Literal["append", "replace"]

_ARCHITECTURE_SETTINGS = {
    "objective",
    "negatives",
    "filters",
    "groups",
    "encoders",
    "interaction",
    "activation",
    "non_negative",
    "diagonal",
    "refit",
}
_MERGED_ROLES = ("labels", "items", "users")
_WORD_VECTOR_MODELS = ("deep-in-cnn", "tagspace", "review")


class StoredFile(BaseModel):
    """A user's file in the home. Its name is kept because it indicates the format and appears in messages."""

    model_config = ConfigDict(frozen=True)

    sha256: str
    name: str


class TrainingInputs(BaseModel):
    """The files and settings of one training. The active version's inputs are the model's data.

    The field names are keys in the database and in archives.
    """

    data: list[StoredFile] = []
    """Files of examples, oldest first."""
    tables: dict[str, StoredFile] = {}
    """The newest file of each side table, by its role, such as `labels`."""
    earlier_tables: dict[str, list[StoredFile]] = {}
    """By role, the files that the newest one was appended to, oldest first. A training merges them by id."""
    settings: dict[str, Any] = {}
    """Only the settings that the user gave, so that the others keep following the defaults."""
    spellings: dict[str, dict[str, str | None]] = {}
    """By each file's hash, its dialect: the encoding, sheet, separator and time format that it was uploaded with."""
    feedback_positions: dict[str, int] = {}
    """By each data file's hash, the position of the last feedback before it was first uploaded."""
    feedback: int = 0
    """The position of the last feedback that the training read."""
    deletions: int = 0
    """The number of the model's deletions that have been applied to these files and to their version."""
    trained_on_deleted: bool = False
    """The version's weights were fitted on rows or feedback that have since been deleted."""

    @property
    def files(self) -> list[StoredFile]:
        return [*self.data, *chain.from_iterable(map(self.list_table_files, self.tables))]

    def list_table_files(self, role: str) -> list[StoredFile]:
        """Return the files of the side table `role`, oldest first."""
        return [*self.earlier_tables.get(role, ()), self.tables[role]] if role in self.tables else []

    def replace_files(self, data: list[StoredFile], table_files: dict[str, list[StoredFile]]) -> "TrainingInputs":
        """Return a copy with these files, oldest first. A file that occurs twice counts once, as the newer."""
        table_files = {role: _drop_duplicates(files) for role, files in table_files.items() if files}
        changes = {
            "data": _drop_duplicates(data),
            "tables": {role: files[-1] for role, files in table_files.items()},
            "earlier_tables": {role: files[:-1] for role, files in table_files.items() if len(files) > 1},
        }
        return self.model_copy(update=changes)

    def apply_update(self, update: Self, mode: UpdateMode) -> "TrainingInputs":
        """Return these inputs with the settings and files of `update`, inheriting whatever it omits.

        In the mode `append` its files are added. In the mode `replace` they replace the files that have their role.
        """
        data = update.data if mode == "replace" and update.data else [*self.data, *update.data]
        inherited = self._select_inherited(update.settings)
        table_files = {role: self.list_table_files(role) for role in inherited.tables}
        for role, file in update.tables.items():
            is_merged = mode == "append" and role in _MERGED_ROLES
            table_files[role] = [*table_files.get(role, ()), file] if is_merged else [file]
        merged = TrainingInputs(settings=inherited.settings | update.settings).replace_files(data, table_files)
        # A file that is uploaded again adds nothing, so it does not supersede the feedback since its first upload.
        existing_positions = {file.sha256: self.feedback_positions.get(file.sha256, 0) for file in self.data}
        positions = update.feedback_positions | existing_positions
        merged.feedback_positions = {file.sha256: positions[file.sha256] for file in data if positions.get(file.sha256)}
        merged.spellings = self._merge_dialects(update, merged)
        return merged

    def _merge_dialects(self, update: Self, merged: "TrainingInputs") -> dict[str, dict[str, str | None]]:
        """Return each file's dialect. Settings that come with files apply to those files, and otherwise to all."""
        current_dialect = {name: merged.settings.get(name) for name in SPELLING}
        overrides = (
            {} if update.files else {name: update.settings[name] for name in SPELLING if name in update.settings}
        )
        uploaded_hashes = {file.sha256 for file in update.files}
        dialects = {}
        for file in merged.files:
            if file.sha256 in uploaded_hashes:
                dialects[file.sha256] = current_dialect
            else:
                dialects[file.sha256] = self.spellings.get(file.sha256, current_dialect) | overrides
        return dialects

    def _select_inherited(self, new_settings: dict[str, Any]) -> "TrainingInputs":
        """Return the settings and side tables that remain valid with `new_settings`.

        Another kind of model would reject the previous architecture's settings, and no request could unset them.
        """
        dropped_names = {"negatives"} if "objective" in new_settings else set()
        tables = dict(self.tables)
        if "model" in new_settings and new_settings["model"] != self.settings.get("model"):
            dropped_names |= _ARCHITECTURE_SETTINGS
            if new_settings["model"] not in _WORD_VECTOR_MODELS:
                tables.pop("vectors", None)
        settings = {name: value for name, value in self.settings.items() if name not in dropped_names}
        return TrainingInputs(tables=tables, settings=settings)


def _drop_duplicates(files: list[StoredFile]) -> list[StoredFile]:
    return list(reversed({file.sha256: file for file in reversed(files)}.values()))


class TrainingRequest(BaseModel):
    """The request of a training job."""

    inputs: TrainingInputs
    mode: UpdateMode = "append"
    force: bool = False
    """Activate the new version even if the gate rejects it."""
