"""Run each page's `sh` blocks in order, and then its `python` blocks, in a directory of its own beside a real server.

A command runs unless `NOT_RUN` gives a reason. A `factorline` command that does not run must still parse.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from datetime import date
from functools import cached_property
from pathlib import Path

import pytest
import typer

from factorline.settings import Settings
from factorline_cli.main import app
from manual import PAGES, RELEASED_PAGES, list_code_blocks, split_commands
from support import ADMIN_HEADERS, ADMIN_TOKEN, run_test_server

NOT_RUN = {
    r"^(\S*/)?(make|pip|pytest|git|cd|source)\b|-m venv|^\.ci/run": "installs or tests the project",
    r"^docker\b": "needs Docker",
    r"^torchrun\b|--device cuda": "needs GPUs",
    r"-m benchmarks\b": "takes minutes",
    r"^factorline (serve|worker)\b": "never ends; the test starts its own server",
    r"--preset accurate|^factorline train \S+ --labels|--model (deep-in-cnn|tagspace)": "is slow, and tested elsewhere",
}
OTHER_MACHINES = re.compile(r"^export FACTORLINE_|^docker ", re.MULTILINE)
"""Nothing is run of a block that sets up a deployment."""

FIRST_MODELS = (
    "factorline train jobs examples/jobs.csv --labels examples/skills.csv",
    "factorline train shop clicks.csv --items items.csv --users users.csv",
    "factorline train campaign table.csv --target subscribed",
)
SECOND_VERSION = "factorline export jobs first.zip --with-data && factorline import first.zip --activate"
SUBSTITUTIONS = {
    r"\[(--[^]]+)\]": r"\1",
    r"promote jobs \d+": "promote jobs 2",
    r'("version": "|--version )\d+': r"\g<1>1",
    r"home-\d{4}-\d\d-\d\d": f"home-{date.today()}",
}
ADDRESS = r"(localhost|127\.0\.0\.1):8000"
STRICT = 'set -eo pipefail; curl() { command curl --fail-with-body --silent --show-error --noproxy "*" "$@"; }\n'
PYTHON_NAMES = f"""
import numpy, scipy.sparse
token = {ADMIN_TOKEN!r}
columns = [numpy.eye(6, dtype="float32")[at] for at in numpy.divmod(range(36), 6)]
x = x_new = scipy.sparse.csr_array(numpy.hstack(columns))
y, groups, flags = x @ numpy.arange(12.0), numpy.arange(12) // 6, numpy.arange(36) % 5 == 0
"""


class ManualRunner(ExitStack):
    """Runs the commands of a page in `directory`."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.home = directory / "factorline-home"
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("FACTORLINE_")}
        self.variables |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
        self.variables |= {"TOKEN": ADMIN_TOKEN, "AUTH": f"Authorization: Bearer {ADMIN_TOKEN}"}

    @cached_property
    def server(self):
        return self.enter_context(run_test_server(self.home))

    def run_command(self, *arguments):
        result = subprocess.run(arguments, cwd=self.directory, env=self.variables, capture_output=True, text=True)
        was_rejected = result.returncode == 3 and "factorline train" in arguments[-1]
        assert result.returncode == 0 or was_rejected, f"{arguments[-1]}\n{result.stdout}{result.stderr}"
        return result.stdout

    def substitute_address(self, text):
        return re.sub(ADDRESS, lambda _: self.server.base_url.netloc.decode(), text)

    def run_shell_line(self, command):
        assert re.match(r"(\w+=|factorline |\(echo )", command) or re.match(rf"curl .*{ADDRESS}", command), (
            f"Give a reason in NOT_RUN for: {command}"
        )
        for pattern, replacement in SUBSTITUTIONS.items():
            command = re.sub(pattern, replacement, command)
        command = re.sub(r" /(srv|etc|var)/[\w/]*", lambda _: f" {tempfile.mkdtemp(dir=self.directory)}/own", command)
        command = re.sub(r"\bJOB\b(/result)?", self._get_newest_job, self.substitute_address(command))
        command = re.sub(
            r"\bID\b", lambda _: self.server.get("/admin/keys", headers=ADMIN_HEADERS).json()["keys"][0]["id"], command
        )
        assignment = re.match(r"(\w+)=", command)
        if assignment:
            self.variables[assignment[1]] = self.run_command(
                "bash", "-c", f'{STRICT}{command}\nprintf %s "${assignment[1]}"'
            )
        else:
            self.run_command("bash", "-c", STRICT + command)

    def _get_newest_job(self, match):
        job = self.server.list_job_records()[0]["job"]
        if match[1]:
            self.server.wait_for_job(job)
        return match[0].replace("JOB", job)


def list_runnable_commands(page):
    commands = [
        command
        for block in list_code_blocks(page, "sh")
        if not OTHER_MACHINES.search(block)
        for command in split_commands(block)
    ]
    commands += [
        line[2:] for block in list_code_blocks(page, "") for line in block.splitlines() if line.startswith("$ ")
    ]
    return [
        command for command in commands if command not in FIRST_MODELS and not re.search("|".join(NOT_RUN), command)
    ]


@pytest.fixture(scope="module")
def prepared(readers_files):
    for command in (*FIRST_MODELS, SECOND_VERSION):
        ManualRunner(readers_files).run_shell_line(command)
    (readers_files / "factorline-home/admin-token").write_text(ADMIN_TOKEN)
    return readers_files


def list_examples(page):
    return list_runnable_commands(page) + list_code_blocks(page, "python")


def list_pages_to_run():
    """The current pages with examples, and the released ones whose examples no current page has."""
    current_examples = [list_examples(page) for page in PAGES]
    released_pages = [page for page in RELEASED_PAGES if list_examples(page) not in [[], *current_examples]]
    return [
        *filter(list_examples, PAGES),
        *(pytest.param(page, marks=pytest.mark.long) for page in released_pages),
    ]


@pytest.mark.parametrize("page", list_pages_to_run())
def test_a_pages_examples_run(page, prepared, tmp_path):
    with ManualRunner(shutil.copytree(prepared, tmp_path / "reader")) as runner:
        for command in list_runnable_commands(page):
            runner.run_shell_line(command)
        program = "\n".join(list_code_blocks(page, "python"))
        if program:
            runner.run_command(sys.executable, "-c", PYTHON_NAMES + runner.substitute_address(program))


@pytest.mark.parametrize("page", [*PAGES, *RELEASED_PAGES])
def test_commands_and_settings_that_a_page_shows_exist(page):
    lines = (line for block in list_code_blocks(page, "sh") for line in split_commands(block))
    for match in filter(None, (re.search(r"(?:^|bin/|no-python )factorline ([^|>]*)", line) for line in lines)):
        command = typer.main.get_command(app)
        words = shlex.split(re.sub(r"[][]", "", match[1]), comments=True)
        while hasattr(command, "get_command"):
            command = command.get_command(typer.Context(command), words.pop(0))
        assert command, match[0]
        command.make_parser(typer.Context(command)).parse_args(words)
    for block in list_code_blocks(page, "toml"):
        Settings.from_values(**tomllib.loads(block))
    for block in list_code_blocks(page, "json"):
        json.loads(block)
