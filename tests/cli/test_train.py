import inspect
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from factorline.settings import Settings
from factorline_cli.train import train_model
from factorline_service.home import Home
from support import generate_documents, run_factorline, shuffle_labels, start_factorline, wait_until, write_csv


def test_help_imports_nothing_heavy():
    script = "import sys, factorline_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "sqlalchemy", "fastapi", "torch", "rich"} & set(loaded)


@pytest.mark.long
def test_columns_and_settings_are_inherited_and_the_data_is_copied_into_the_home(tmp_path):
    rows = [
        {"key": row["id"], "head": row["text"][:20], "rest": row["text"][20:], "about": row["labels"].replace(";", "~")}
        for row in generate_documents(400)
    ]
    data = write_csv(tmp_path / "odd.csv", rows)
    config = tmp_path / "settings.toml"
    home = tmp_path / "home"
    config.write_text('dimensions = 16\nseed = 4\nlabel_separator = "~"\n')
    columns = ["--id-column", "key", "--text-column", "head", "--text-column", "rest", "--labels-column", "about"]
    first = run_factorline(home, "train", "odd", data, "--config", config, "--seed", 5, *columns)
    assert "odd.csv" in first.stderr
    assert "Version 1 of odd is active" in first.stdout
    assert json.loads(run_factorline(home, "predict", "odd", data).stdout.splitlines()[0])["id"] == "0-0"
    data.unlink()
    assert "Version 2 of odd is active" in run_factorline(home, "train", "odd").stdout
    remembered = Home(home).models.get_version("odd", 2).inputs["settings"]
    assert (remembered["dimensions"], remembered["seed"], remembered["text_columns"]) == (16, 5, ["head", "rest"])


def test_the_gate_rejects_unless_forced(home, tmp_path):
    noise = write_csv(tmp_path / "noise.csv", shuffle_labels(generate_documents(3000, 2)))
    assert "not active" in run_factorline(home, "train", "topics", noise, "--mode", "replace", status=3).stdout
    assert Home(home).models.get_active_number("topics") == 2
    run_factorline(home, "train", "topics", noise, "--mode", "replace", "--force")
    assert Home(home).models.get_active_number("topics") == 4


@pytest.mark.long
def test_concurrent_commands_run_sequentially(home):
    commands = [start_factorline(home, "train", "topics", "--seed", seed, stdout=subprocess.DEVNULL) for seed in (7, 8)]
    assert [command.wait() for command in commands] == [0, 0]
    assert Home(home).models.get_active_number("topics") == 4


@pytest.mark.parametrize(("stop", "state"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "failed")])
def test_a_stopped_command_does_not_block_the_next(home, stop, state):
    records = Home(home)
    command = start_factorline(home, "train", "topics", "--epochs", 200, "--dimensions", 1024)
    job = wait_until(records.jobs.list_unfinished)[0].id
    wait_until(lambda: records.jobs.get_job(job).state == "running")
    command.send_signal(stop)
    assert command.wait() != 0
    assert "Version 3 of topics is active" in run_factorline(home, "train", "topics").stdout
    assert records.jobs.get_job(job).state == state


def test_a_terminal_gets_a_bar_and_users_text_is_not_markup(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    data = write_csv(
        tmp_path / "a.csv", [{"[/bold]": r["text"], "labels": r["labels"]} for r in generate_documents(200)]
    )
    screen, terminal = pty.openpty()
    command = start_factorline(tmp_path / "home", "train", "m", data, "--text-column", "[/bold]", stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux reports the terminal's end as an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert command.wait() == 0
    assert "━" in shown.decode()
    assert "[/bold]" in shown.decode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["m"], "Give a data file"),
        (["m", "missing.csv"], "missing.csv: No such file"),
        (["a/b", "empty.csv"], "cannot name a model"),
        (["m", "empty.csv"], "empty.csv"),
        (["m", "empty.csv", "--device", "tpu"], "device"),
        (["m", "empty.csv", "--config", "bad.toml"], "line 2"),
    ],
)
def test_an_error_is_one_plain_message(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "bad.toml").write_text("seed = 1\nepochs: 2\n")
    message = run_factorline(tmp_path / "home", "train", *arguments, status=1).stderr.splitlines()[-1]
    assert message.startswith("Error: ")
    assert cause in message
    assert Home(tmp_path / "home").models.get_active_numbers() == {}


def test_every_setting_is_an_option():
    assert Settings.model_fields.keys() <= inspect.signature(train_model).parameters.keys()
