"""Send job ids to the workers through RQ.

A message only signals that a job may be ready: the job's row is authoritative. So a lost message is sent again, a
duplicate has no effect, and Redis needs no persistence.
"""

import secrets
from collections.abc import Callable, Iterable

from redis import Redis
from rq import Queue, SimpleWorker
from rq.job import Job
from rq.serializers import JSONSerializer

from factorline_service.db.notifier import TIMEOUT_SECONDS

QUEUE_NAME = "factorline"
MAX_ATTEMPT_SECONDS = 14 * 24 * 3600
"""The longest that one attempt may take. RQ's own default is three minutes."""


class RedisJobQueue:
    def __init__(self, redis: Redis) -> None:
        self._queue = Queue(QUEUE_NAME, connection=redis, serializer=JSONSerializer)

    def enqueue_jobs(self, job_ids: Iterable[str]) -> bool:
        """Enqueue a message for each of `job_ids` that has none. Returns whether any was new."""
        enqueued_ids = {message_id.partition("-")[0] for message_id in self._queue.get_job_ids()}
        missing_ids = [job_id for job_id in job_ids if job_id not in enqueued_ids]
        for job_id in missing_ids:
            message_id = f"{job_id}-{secrets.token_hex(4)}"
            self._queue.enqueue(
                "run_job", job_id, job_id=message_id, job_timeout=MAX_ATTEMPT_SECONDS, result_ttl=0, failure_ttl=60
            )
        return bool(missing_ids)

    def process_next_job(self, run_job: Callable[[str], None]) -> bool:
        """Call `run_job` with the next message's job id. Returns False at once if the queue is empty."""
        if self._queue.is_empty():
            return False

        class Message(Job):
            def perform(self) -> None:
                """Ignore the function name in the message."""
                run_job(str(self.args[0]))

        worker = _InProcessWorker(
            [QUEUE_NAME], connection=self._queue.connection, serializer=JSONSerializer, job_class=Message
        )
        return worker.work(burst=True, max_jobs=1, logging_level="CRITICAL")


class _InProcessWorker(SimpleWorker):
    """It need not fork, since a job starts its own process. Jobs are stopped through their rows, never through RQ."""

    connection_timeout = TIMEOUT_SECONDS  # It never blocks on the queue, so it keeps the client's short time-out.
    max_connection_wait_time = TIMEOUT_SECONDS

    def _install_signal_handlers(self) -> None:
        pass

    def subscribe(self) -> None:
        pass
