"""Trained homes for the tests of the service and the commands. They train once and are copied."""

import os
import shutil

import pytest

from deployment import SETUPS, Deployment, provision_shared_services
from support import (
    TOPICS,
    generate_bills,
    generate_documents,
    run_factorline,
    run_test_server,
    write_csv,
    write_shop_files,
)

# The environment may point to a real deployment, which the tests must not touch.
for name in ("DATABASE_URL", "REDIS_URL", "STORAGE"):
    os.environ.pop(f"FACTORLINE_{name}", None)


@pytest.fixture
def shared_environment():
    """The variables of a new PostgreSQL database, Redis database and bucket prefix. Skips without the services."""
    with provision_shared_services() as variables:
        yield variables


@pytest.fixture(params=SETUPS)
def deployment(request, tmp_path):
    """An empty home in each set-up."""
    variables = request.getfixturevalue("shared_environment") if request.param == "many-machines" else {}
    with Deployment(tmp_path, variables) as empty_deployment:
        yield empty_deployment


@pytest.fixture(scope="session")
def topics_file(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "topics.csv", generate_documents(1500))


@pytest.fixture(scope="session")
def trained_home(tmp_path_factory, topics_file):
    """The model `topics` with versions 1 and 2, of which 2 is active. Tests must not change it."""
    directory = tmp_path_factory.mktemp("trained")
    names = write_csv(directory / "names.csv", [{"id": id, "name": f"Topic {id}"} for id in TOPICS])
    run_factorline(directory / "home", "train", "topics", topics_file, "--labels", names, "--dimensions", 64)
    run_factorline(directory / "home", "train", "topics", "--seed", 1)
    return directory / "home"


@pytest.fixture
def home(trained_home, tmp_path):
    """A copy of the trained home that a test may change."""
    return shutil.copytree(trained_home, tmp_path / "home")


@pytest.fixture(scope="session")
def server(trained_home):
    """A server on the trained home, for requests that change nothing."""
    with run_test_server(trained_home, "--max-upload-mb", 1, "--allow-host", "labels.example") as client:
        yield client


@pytest.fixture(scope="session")
def shop_home(tmp_path_factory):
    """The recommender `shop`, with its files beside the home. Tests must not change it."""
    directory = tmp_path_factory.mktemp("shop")
    pairs, items, users = write_shop_files(directory)
    run_factorline(directory / "home", "train", "shop", pairs, "--items", items, "--users", users)
    return directory / "home"


@pytest.fixture(scope="session")
def shop(shop_home):
    with run_test_server(shop_home) as client:
        yield client


@pytest.fixture(scope="session")
def bills_home(tmp_path_factory):
    """The table model `bills`, with bills.csv beside the home. Tests must not change it."""
    directory = tmp_path_factory.mktemp("bills")
    data = write_csv(directory / "bills.csv", generate_bills())
    types = ["--column-type", "customer=category", "--column-type", "product=category"]
    run_factorline(directory / "home", "train", "bills", data, "--task", "predict", "--target", "total", *types)
    return directory / "home"


@pytest.fixture(scope="session")
def bills(bills_home):
    with run_test_server(bills_home) as client:
        yield client


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes include a timestamp, and every xdist worker must generate the same test ids."""
    return argname if isinstance(val, bytes) else None
