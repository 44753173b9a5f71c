import shutil

import pytest

from factorline_service.home import Home


@pytest.fixture
def shop_copy(shop_home, tmp_path):
    return shutil.copytree(shop_home, tmp_path / "home")


@pytest.fixture
def shop_records(shop_copy):
    return Home(shop_copy)


@pytest.fixture
def bills_copy(bills_home, tmp_path):
    return shutil.copytree(bills_home, tmp_path / "home")
