import json
import subprocess
import sys

import pytest

from factorline.errors import FactorlineError
from factorline_cli.main import SECTIONS
from factorline_service.jobs.submit import submit_training
from lifecycle.helpers import add_fixture_version, invoke_command, list_version_numbers
from support import generate_bills, run_factorline, write_csv


def test_help_lists_every_command_and_imports_nothing_heavy():
    script = (
        "import sys; from factorline_cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    shown, modules = subprocess.check_output([sys.executable, "-c", script], text=True).strip().rsplit("\n", 1)
    assert all(f"\n{title}:\n" in shown for title in SECTIONS)
    assert all(f"\n  {name} " in shown for section in SECTIONS.values() for name in section)
    assert {"numpy", "pydantic", "sqlalchemy", "fastapi", "rich", "duckdb"}.isdisjoint(modules.split())


def test_listings_for_people_and_for_programs(store):
    add_fixture_version(store, active=False)
    job = submit_training(store, "bills")
    store.jobs.update_job(store.jobs.get_job(job), detail="two\nlines \x1b[31m")
    assert invoke_command(store.root, "models").splitlines()[1].split()[:3] == ["bills", "predict", "1"]
    assert [line.split()[:2] for line in invoke_command(store.root, "versions", "bills").splitlines()[1:]] == [
        ["2", "never"],
        ["1", "active"],
    ]
    assert invoke_command(store.root, "jobs").splitlines()[1].endswith("two lines  [31m")
    assert json.loads(invoke_command(store.root, "models", "--json"))["models"][0]["schedule"]["keep"] == 5
    assert (
        json.loads(invoke_command(store.root, "versions", "bills", "--json"))["versions"][0]["report"]["task"]
        == "predict"
    )
    invoke_command(store.root, "cancel", job)
    assert [job["state"] for job in json.loads(invoke_command(store.root, "jobs", "bills", "--json"))["jobs"]] == [
        "cancelled"
    ]


def test_from_promotion_to_deletion(store, wait):
    add_fixture_version(store, active=False)
    assert "every 6 h or after 50 examples" in invoke_command(
        store.root, "schedule", "bills", "--every-hours", 6, "--after-examples", 50
    )
    invoke_command(store.root, "promote", "bills", 2)
    assert "schedule bills --resume" in invoke_command(store.root, "rollback", "bills")
    assert "(paused)" in invoke_command(store.root, "models")
    assert not json.loads(invoke_command(store.root, "schedule", "bills", "--resume", "--json"))["paused"]
    assert "on request" in invoke_command(store.root, "schedule", "bills", "--off")
    assert "reading them: 2" in invoke_command(store.root, "prune", "bills", "--keep", 0)
    wait(10)
    assert "Removed versions: 2" in invoke_command(store.root, "prune", "bills", "--keep", 0)
    with pytest.raises(FactorlineError, match="--yes"):
        invoke_command(store.root, "delete", "bills")
    assert list_version_numbers(store) == [1]
    invoke_command(store.root, "delete", "bills", "--yes")
    assert not store.models.get_active_numbers()


def test_the_command_that_import_prints_retrains_the_version(store, tmp_path):
    invoke_command(store.root, "export", "bills", tmp_path / "bills.zip")
    other = tmp_path / "other"
    output = invoke_command(other, "import", tmp_path / "bills.zip", "--name", "copy")
    assert output.splitlines()[-1].split() == ["factorline", "train", "copy", "bills-0.csv"]
    data = write_csv(tmp_path / "bills-0.csv", generate_bills(300))
    assert "Version 2 of copy is active" in run_factorline(other, "train", "copy", data).stdout


def test_an_incomplete_backup_has_a_nonzero_exit_status(store, tmp_path):
    assert "Models: 1; versions: 1" in invoke_command(store.root, "backup", tmp_path / "whole.zip")
    assert "Models: 1; versions: 1" in invoke_command(tmp_path / "restored", "restore", tmp_path / "whole.zip")
    next(store.root.glob("models/bills/data/*/*")).write_text("changed")
    assert "bills-0.csv" in invoke_command(store.root, "backup", tmp_path / "lacking.zip", status=4)


def test_a_mistyped_home_is_neither_created_nor_backed_up(tmp_path):
    assert "no home" in run_factorline(tmp_path / "typo", "backup", tmp_path / "backup.zip", status=1).stderr
    assert not list(tmp_path.iterdir())
