import time

import pytest

from factorline_service.home import Home
from lifecycle.helpers import add_fixture_version


@pytest.fixture
def store(tmp_path):
    """A home with version 1 of the table model `bills`."""
    home = Home(tmp_path / "home")
    add_fixture_version(home)
    return home


@pytest.fixture
def any_store(deployment):
    """The same home in each deployment."""
    add_fixture_version(deployment.home)
    return deployment.home


@pytest.fixture
def wait(monkeypatch):
    """A function that advances this process's clock by a number of minutes."""
    real = time.time
    skipped = []
    monkeypatch.setattr(time, "time", lambda: real() + 60 * sum(skipped))
    return skipped.append
