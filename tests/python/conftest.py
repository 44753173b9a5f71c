import pytest

import factorline


@pytest.fixture(scope="session")
def labeller(trained_home):
    return factorline.load(trained_home / "models/topics/versions/2")


@pytest.fixture(scope="session")
def recommender(shop_home):
    return factorline.load(shop_home / "models/shop/versions/1")


@pytest.fixture(scope="session")
def predictor(bills_home):
    return factorline.load(bills_home / "models/bills/versions/1")
