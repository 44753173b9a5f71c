"""`python -m benchmarks.limits` runs these and the large ones, under a cap on memory and time."""

import pytest

from benchmarks.limits import LIMITS
from support import ADMIN_HEADERS, run_test_server


@pytest.fixture(scope="module")
def admin(small_home):
    with run_test_server(small_home) as server:
        server.headers.update(ADMIN_HEADERS)
        yield server


@pytest.mark.parametrize("name", [name for name, limit in LIMITS.items() if not limit.is_large])
def test_input_at_the_limit_is_accepted_and_beyond_it_is_rejected(admin, name):
    assert LIMITS[name].check_at_limit(admin) is None
    assert LIMITS[name].check_past_limit(admin) is None
