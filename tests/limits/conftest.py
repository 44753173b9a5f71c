import shutil
from pathlib import Path

import pytest

SAVED_HOME = Path(__file__).parents[1] / "formats/1/home"


@pytest.fixture(scope="module")
def small_home(tmp_path_factory):
    """The models `topics` and `shop`, with no training to wait for."""
    return shutil.copytree(SAVED_HOME, tmp_path_factory.mktemp("limits") / "home")
