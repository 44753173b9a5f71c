"""Notify other processes of database changes. A notification can be lost, so every wait has a timeout."""

import logging
import time
from contextlib import suppress
from threading import Condition, Thread
from typing import TYPE_CHECKING

from factorline.errors import InputError

if TYPE_CHECKING:
    from redis import Redis

CHANNEL = "factorline:changes"
TIMEOUT_SECONDS = 1

log = logging.getLogger(__name__)


def connect_redis(url: str) -> "Redis":
    """Return a client that fails fast and never retries, since every user of Redis has a fallback."""
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    timeouts = {"socket_connect_timeout": TIMEOUT_SECONDS, "socket_timeout": TIMEOUT_SECONDS}
    try:
        return Redis.from_url(url, retry=Retry(NoBackoff(), 0), health_check_interval=10, **timeouts)
    except ValueError:
        raise InputError("Write FACTORLINE_REDIS_URL as redis://:PASSWORD@HOST:PORT/0.") from None


class ChangeNotifier:
    def __init__(self, redis: "Redis | None") -> None:
        self._redis = redis
        self._condition = Condition()
        self._is_listening = False

    def notify_change(self) -> None:
        self._wake_waiters()
        if self._redis:
            from redis import RedisError

            with suppress(RedisError):
                self._redis.publish(CHANNEL, "")

    def wait_for_change(self, timeout: float) -> None:
        with self._condition:
            if self._redis and not self._is_listening:
                self._is_listening = True
                Thread(target=self._listen_to_channel, args=(self._redis,), name="change-notifier", daemon=True).start()
            self._condition.wait(timeout)

    def _wake_waiters(self) -> None:
        with self._condition:
            self._condition.notify_all()

    def _listen_to_channel(self, redis: "Redis") -> None:
        from redis import RedisError

        is_reachable = True
        while True:
            try:
                with redis.pubsub() as subscription:
                    subscription.subscribe(CHANNEL)
                    is_reachable = True
                    while True:
                        if subscription.get_message(timeout=TIMEOUT_SECONDS):
                            self._wake_waiters()
            except RedisError as error:
                if is_reachable:
                    log.warning("Redis cannot be reached. Predictions go on, and jobs wait for it. %s", error)
                is_reachable = False
                time.sleep(TIMEOUT_SECONDS)
