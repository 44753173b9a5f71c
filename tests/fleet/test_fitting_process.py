from deployment import wait_for_job_process
from support import run_test_server, wait_until


def test_a_job_whose_fitting_process_is_killed_runs_again(home):
    with run_test_server(home) as server:
        job = server.post_retrain()
        pipeline = wait_for_job_process(server.process)
        (fitter,) = wait_until(pipeline.children, interval=0.005)
        fitter.kill()
        wait_until(lambda: (record := server.get_job_record(job))["attempt"] == 2 or record["finished_at"])
        assert server.get_job_record(job)["attempt"] == 2
        server.post_cancel(job).raise_for_status()
