import asyncio
import socket

from factorline_service.api.rate_limiter import RateLimiter
from factorline_service.db.notifier import connect_redis
from factorline_service.limits import MAX_INVALID_TOKENS
from support import ADMIN_HEADERS, get_problem_detail


def collect_statuses(client, count, **options):
    return [client.get("/v1/models", **options).status_code for _ in range(count)]


def test_each_address_and_each_key_has_a_separate_rate_limit(worker, clock):
    client = worker(public=True, rate_limit=2)
    key = client.issue_api_key(rate_limit=3)["headers"]
    assert (
        collect_statuses(client, 3) == collect_statuses(client.connect_from_address("192.0.2.1"), 3) == [200, 200, 429]
    )
    assert collect_statuses(client, 4, headers=key) == [200, 200, 200, 429]
    refused = client.get("/v1/models")
    assert "2 requests a minute" in get_problem_detail(refused, 429)
    assert refused.headers["retry-after"] == "45"
    assert client.get("/health/live").status_code == 200
    clock[0] += 45
    assert collect_statuses(client, 3) == [200, 200, 429]


def test_invalid_tokens_are_rate_limited_without_blocking_valid_keys(worker, clock):
    client = worker()
    key = client.issue_api_key()["headers"]
    guesses = collect_statuses(client, MAX_INVALID_TOKENS + 1, headers={"Authorization": "Bearer wrong"})
    assert guesses == [401] * MAX_INVALID_TOKENS + [429]
    assert collect_statuses(client, 1, headers=ADMIN_HEADERS) == [429], "A short admin token could be the next guess."
    assert (
        collect_statuses(client, 1, headers=key)
        == collect_statuses(client.connect_from_address("192.0.2.1"), 1, headers=ADMIN_HEADERS)
        == [200]
    )


def test_workers_share_their_counts_through_redis(shared_environment, clock):
    redis = connect_redis(shared_environment["FACTORLINE_REDIS_URL"])
    first = RateLimiter()
    second = RateLimiter()
    for rates, count in (first, 3), (second, 1), (first, 1):
        assert all(rates.try_acquire("a", 10) for _ in range(count))
        asyncio.run(rates.synchronize_counts(redis))
    assert (first.get_request_count("a"), second.get_request_count("a"), first.get_request_count("b")) == (5, 4, 0)
    (name,) = redis.scan_iter("factorline:rates:*")
    assert 0 < redis.ttl(name) <= 120


def test_without_redis_a_worker_keeps_its_own_count(clock):
    rates = RateLimiter()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert rates.try_acquire("a", 2)
        asyncio.run(rates.synchronize_counts(connect_redis(f"redis://127.0.0.1:{closed.getsockname()[1]}")))
    assert [rates.try_acquire("a", 2), rates.try_acquire("a", 2)] == [True, False]
