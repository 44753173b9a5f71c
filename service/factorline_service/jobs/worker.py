"""A process that runs the jobs of many servers."""

import logging
import signal
from contextlib import suppress
from functools import partial

from factorline.errors import InputError
from factorline_service.home import Home
from factorline_service.jobs.background import DISPATCH_INTERVAL_SECONDS, JobDispatcher
from factorline_service.jobs.run import run_queued_job
from factorline_service.jobs.submit import require_trainer

log = logging.getLogger(__name__)


def run_worker(home: Home) -> None:
    """Run one job at a time until SIGTERM or SIGINT, which requeues the current job."""
    if not home.redis:
        raise InputError(
            "A worker needs FACTORLINE_REDIS_URL, with the same records and storage as the servers. "
            "Without Redis, `factorline serve` runs the jobs itself."
        )
    require_trainer()

    from redis import RedisError

    from factorline_service.jobs.queue import RedisJobQueue

    dispatcher = JobDispatcher(home)
    queue = RedisJobQueue(home.redis)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: dispatcher.stop_event.set())
    run_job = partial(run_queued_job, home, stop_event=dispatcher.stop_event)
    dispatcher.start_threads()
    log.info("Waiting for jobs.")
    while not dispatcher.stop_event.is_set():
        with suppress(RedisError):  # The change notifier has logged it.
            if queue.process_next_job(run_job):
                continue
        home.wait_for_change(DISPATCH_INTERVAL_SECONDS)
    dispatcher.stop_threads()
