"""`factorline worker`."""

from factorline_cli import options


def start_worker(home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """Run the trainings and prediction jobs that servers have queued, one at a time.

    It needs the servers' FACTORLINE_DATABASE_URL, FACTORLINE_REDIS_URL and FACTORLINE_STORAGE.
    """
    from logging.config import dictConfig

    from factorline_service import logs
    from factorline_service.home import Home
    from factorline_service.jobs.worker import run_worker

    dictConfig(logs.build_logging_config())
    run_worker(Home(home))
