"""Add versions to a home without training: each is a copy of one trained version directory."""

import uuid
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from typer.testing import CliRunner

from factorline_cli.main import app
from factorline_service.db.feedback import FeedbackExample
from factorline_service.db.models import add_version, set_active_version
from factorline_service.storage.inputs import TrainingInputs
from support import generate_bills, write_csv

FIXTURE_MODELS = Path(__file__).parents[1] / "formats/1/home/models"
SETTINGS = {"target": "total", "column_types": {"customer": "category", "product": "category"}}
BILL = {"customer": "007", "product": "toys", "guests": 2}


def add_fixture_version(home, name="bills", *, seeds=(0,), active=True, like="bills", labels=False):
    """A version with one data file for each seed, and perhaps a label file."""
    with home.storage.create_temporary_directory() as directory:
        paths = [write_csv(directory / f"bills-{seed}.csv", generate_bills(300, seed)) for seed in seeds]
        inputs = TrainingInputs().apply_update(
            TrainingInputs(data=[home.storage.put_data(name, path) for path in paths], settings=SETTINGS), "append"
        )
        if labels:
            inputs.tables["labels"] = home.storage.put_data(
                name, write_csv(directory / "names.csv", [{"id": "baking"}])
            )
    inputs.feedback = home.feedback.get_last_position(name)
    with home.database.begin_write() as connection:
        number = add_version(connection, name, inputs.model_dump(mode="json"))
        if active:
            set_active_version(connection, name, number)
        home.storage.put_version(name, number, FIXTURE_MODELS / like / "versions/1")
    return number


def add_feedback(home, count, name="bills"):
    key = uuid.uuid4().hex
    home.feedback.add_examples(name, "predict", [FeedbackExample(BILL | {"total": "21"}, ())] * count, key, key)
    return key


def list_version_numbers(home, name="bills"):
    """Return the recorded version numbers, and assert that the storage has the same."""
    recorded = sorted(version.number for version in home.models.list_versions(name))
    assert sorted(int(Path(key).name) for key in home.storage.files.list_keys(f"models/{name}/versions", 1)) == recorded
    return recorded


def list_data_file_names(home, name="bills"):
    return sorted(Path(key).name for key in home.storage.files.list_keys(f"models/{name}/data", 2))


def repack_archive(source, change, method=ZIP_DEFLATED):
    """Return a copy of an archive whose members, as a dictionary, were modified by `change`."""
    with ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    target = source.with_name("changed.zip")
    with ZipFile(target, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


def invoke_command(home_directory, *arguments, status=0):
    """Run a command in this process, which avoids repeating its imports, and return its output."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--home", str(home_directory)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
