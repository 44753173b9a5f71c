"""The records in PostgreSQL, directly and through PgBouncer with its default settings in both pool modes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import literal, select

from deployment import Deployment
from factorline_service.db.database import Database
from support import wait_until

POOLERS = ["PGBOUNCER_SESSION", "PGBOUNCER_TRANSACTION"]


@pytest.fixture(params=["POSTGRES", *POOLERS])
def database_url(request, shared_environment):
    server_url = os.environ.get(f"FACTORLINE_TEST_{request.param}")
    if not server_url:
        assert "FACTORLINE_TEST_STRICT" not in os.environ, "These tests need pgbouncer."
        pytest.skip("pgbouncer is not installed")
    database_name = shared_environment["FACTORLINE_DATABASE_URL"].rpartition("/")[2]
    return f"{server_url}/{database_name}"


def test_a_lock_excludes_other_clients_until_it_is_released(database_url):
    first = Database(database_url)
    second = Database(database_url)
    release = first.try_lock("job")
    assert release
    for _ in range(5):
        assert second.try_lock("job") is None
    release()
    wait_until(lambda: second.try_lock("job"), timeout=20)()


def test_a_lock_outlasts_the_idle_transaction_timeout_and_holds_no_snapshot(database_url, shared_environment):
    administrator = Database(shared_environment["FACTORLINE_DATABASE_URL"])
    database_name = database_url.rpartition("/")[2]
    with administrator.connect_reader() as connection:
        connection.exec_driver_sql(f"ALTER DATABASE {database_name} SET idle_in_transaction_session_timeout = '1s'")
        release = Database(database_url).try_lock("job")
        time.sleep(1.5)
        lock_rows = connection.exec_driver_sql(
            "SELECT backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid) "
            "WHERE locktype = 'advisory' AND datname = current_database()"
        )
        assert lock_rows.all() == [(None,)]
    release()


def test_concurrent_writers_are_serialised(database_url):
    database = Database(database_url)
    with database.begin_write() as connection:
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "30s"
        assert connection.exec_driver_sql("SHOW tcp_keepalives_idle").scalar() == "10"
        connection.exec_driver_sql("CREATE TABLE counter AS SELECT 0 AS value")

    def increment_counter(index):
        with database.begin_write() as connection:
            value = connection.exec_driver_sql("SELECT value FROM counter").scalar()
            connection.exec_driver_sql("UPDATE counter SET value = %s", (value + 1,))
        with database.connect_reader() as connection:  # psycopg would prepare a statement on its sixth execution.
            assert connection.scalar(select(literal(index))) == index

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(60)))
    with database.begin_snapshot() as connection:
        assert connection.exec_driver_sql("SELECT value FROM counter").scalar() == 60


@pytest.mark.parametrize("database_url", ["POSTGRES"], indirect=True)
def test_options_in_the_url_override_the_settings(database_url):
    with Database(f"{database_url}?options=-c%20lock_timeout%3D7s").begin_write() as connection:
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "7s"


@pytest.mark.parametrize("database_url", [pytest.param(POOLERS[0], marks=pytest.mark.long), POOLERS[1]], indirect=True)
def test_a_deployment_trains_and_retrains_through_pgbouncer(database_url, shared_environment, tmp_path):
    with Deployment(tmp_path, shared_environment | {"FACTORLINE_DATABASE_URL": database_url}) as deployment:
        deployment.train_bills()
        server, _ = deployment.start_server_and_runner()
        job = server.wait_for_job(server.post_retrain("bills"))
        assert job["state"] == "succeeded", job
        wait_until(lambda: server.get("/v1/models/bills").json()["version"] == "2")
