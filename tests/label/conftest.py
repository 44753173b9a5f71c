from pathlib import Path

import pytest

import factorline_training

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    """A model of the bundled job postings."""
    out = tmp_path_factory.mktemp("jobs") / "version"
    return factorline_training.train(EXAMPLES / "jobs.csv", out, labels=EXAMPLES / "skills.csv")


@pytest.fixture(scope="session")
def postings():
    import pandas as pd

    return pd.read_csv(EXAMPLES / "jobs.csv", dtype=str)


@pytest.fixture(scope="session")
def skills():
    import pandas as pd

    return pd.read_csv(EXAMPLES / "skills.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def train(tmp_path):
    def train(data, **settings):
        return factorline_training.train(data, tmp_path / f"v{len(list(tmp_path.iterdir()))}", **settings)

    return train
