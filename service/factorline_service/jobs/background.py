"""Dispatch, recover, schedule and clean up jobs. Every server process and worker does this, so there is no leader."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event, Thread

from sqlalchemy.exc import OperationalError

from factorline.cpus import get_cpu_count
from factorline_service.home import Home
from factorline_service.jobs.cleanup import clean_up_jobs
from factorline_service.jobs.run import run_queued_job
from factorline_service.jobs.scheduler import run_scheduler_cycle
from factorline_service.lifecycle.job_lease import recover_jobs

DISPATCH_INTERVAL_SECONDS = 0.5
CLEANUP_INTERVAL_SECONDS = 600
MAX_CONCURRENT_JOBS = max(2, get_cpu_count() // 2)
"""The limit without Redis, where the server runs the jobs itself."""

_MIN_DISPATCH_INTERVAL_SECONDS = 0.1
"""Frequent feedback sends many notifications, and a query for jobs after each would slow requests down."""

log = logging.getLogger(__name__)


class JobDispatcher:
    """Each periodic task has its own thread, so that a slow one delays no other."""

    def __init__(self, home: Home) -> None:
        self.stop_event = Event()
        self._home = home
        self._job_threads: dict[str, Thread] = {}
        self._dispatch_thread = self._create_periodic_thread(
            "Starting jobs",
            self._enqueue_waiting_jobs if home.redis else self._start_waiting_jobs,
            self._wait_for_changes,
        )

    def start_threads(self) -> None:
        self._dispatch_thread.start()
        for name, function, interval in (
            ("Recovering jobs", recover_jobs, 1),
            ("Automatic retraining", run_scheduler_cycle, 1),
            ("Cleanup", clean_up_jobs, CLEANUP_INTERVAL_SECONDS),
        ):
            self._create_periodic_thread(
                name, partial(function, self._home), partial(self.stop_event.wait, interval)
            ).start()

    def stop_threads(self) -> None:
        """Interrupt this process's attempts, and wait until their jobs are requeued."""
        self.stop_event.set()
        self._home.notify_change()
        self._dispatch_thread.join()
        for thread in self._job_threads.values():
            thread.join()

    def _create_periodic_thread(
        self, name: str, function: Callable[[], object], wait_for_next_run: Callable[[], object]
    ) -> Thread:
        def repeat_task() -> None:
            is_failing = False
            while not self.stop_event.is_set():
                try:
                    function()
                    is_failing = False
                except Exception as error:
                    if not is_failing:  # Once for each outage.
                        is_outage = isinstance(error, OSError | OperationalError)
                        cause = getattr(error, "orig", error) if is_outage else type(error).__name__
                        log.error("%s failed: %s", name, cause, exc_info=not is_outage)
                    is_failing = True
                wait_for_next_run()

        return Thread(target=repeat_task, name=name, daemon=True)

    def _wait_for_changes(self) -> None:
        if not self.stop_event.wait(_MIN_DISPATCH_INTERVAL_SECONDS):
            self._home.wait_for_change(DISPATCH_INTERVAL_SECONDS)

    def _start_waiting_jobs(self) -> None:
        self._job_threads = {job_id: thread for job_id, thread in self._job_threads.items() if thread.is_alive()}
        waiting_ids = [job_id for job_id in self._home.jobs.list_startable_ids() if job_id not in self._job_threads]
        for job_id in waiting_ids[: MAX_CONCURRENT_JOBS - len(self._job_threads)]:
            self._job_threads[job_id] = Thread(
                target=run_queued_job, args=(self._home, job_id, self.stop_event, MAX_CONCURRENT_JOBS), daemon=True
            )
            self._job_threads[job_id].start()

    def _enqueue_waiting_jobs(self) -> None:
        waiting_ids = self._home.jobs.list_startable_ids()
        if self._home.redis and waiting_ids:
            from redis import RedisError

            from factorline_service.jobs.queue import RedisJobQueue

            with suppress(RedisError):  # The change notifier has logged it.
                if RedisJobQueue(self._home.redis).enqueue_jobs(waiting_ids):
                    self._home.notify_change()
