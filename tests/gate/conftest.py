"""One model in a home of its own, retrained in this process by the code that the service runs."""

from contextlib import ExitStack
from itertools import count

import pytest

import factorline_training
from factorline_service.feedback import ingestion
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.jobs.foreground import train_in_foreground
from factorline_service.jobs.submit import Upload
from support import write_csv


class Operator:
    name = "model"

    def __init__(self, directory):
        self.directory = directory
        self.home = Home(directory / "home")
        self._file_numbers = count(1)

    def train(self, rows=None, *, tables=None, mode="append", force=False, **settings):
        """Return the finished job."""
        with ExitStack() as files:

            def upload_rows(rows):
                path = write_csv(self.directory / f"file-{next(self._file_numbers)}.csv", rows)
                return Upload(path.name, files.enter_context(path.open("rb")))

            request = {
                "data": [upload_rows(rows)] if rows else [],
                "tables": {role: upload_rows(table) for role, table in (tables or {}).items()},
                "settings": settings,
                "mode": mode,
                "force": force,
            }
            job, _ = train_in_foreground(self.home, self.name, factorline_training.run_job, lambda _: None, **request)
        return job

    def send_feedback(self, rows, key=None):
        ingestion.store_feedback(self.home, self.name, ingestion.validate_feedback(self.load_model(), rows), key)

    def load_model(self):
        return load_online_model(self.home, self.name)


@pytest.fixture
def operator(tmp_path):
    return Operator(tmp_path)
