from threading import Event

from factorline_service.home import Home
from factorline_service.jobs.run import run_queued_job
from factorline_service.jobs.submit import submit_training


def test_a_damaged_version_does_not_block_the_next_training(bills_copy):
    home = Home(bills_copy)
    (home.storage.get_version_directory("bills", 1) / "report.json").write_text("{")
    name = submit_training(home, "bills")
    run_queued_job(home, name, Event())
    job = home.jobs.get_job(name)
    assert (job.state, home.models.get_active_number("bills")) == ("succeeded", 2)
    assert "nothing to compare with" in job.notices[0]
