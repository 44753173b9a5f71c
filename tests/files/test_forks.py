"""Work that is shared among forks. Each case runs in a process of its own, as the tests' has threads."""

import os
import subprocess
import sys

import psutil
import pytest

from support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="nothing forks")
IMPORTS = "import itertools, os, time\nfrom factorline.fork_pool import map_in_forks\n"


def run_script(code):
    return subprocess.run([sys.executable, "-c", IMPORTS + code], capture_output=True, text=True, timeout=120)


def test_answers_keep_their_order_and_an_endless_input_is_read_only_a_little_ahead():
    done = run_script("""
read = itertools.count()
answers = map_in_forks(lambda at: (time.sleep(0.05 * (at % 3 == 0)), at, os.getpid()), read)
_, order, processes = zip(*itertools.islice(answers, 20))
print(order == tuple(range(20)), os.getpid() not in processes, len(set(processes)) > 1, next(read) <= 37)
""")
    assert (done.stdout, done.stderr) == ("True True True True\n", "")


def test_an_error_or_a_death_in_a_fork_reaches_the_caller():
    assert "ZeroDivisionError" in run_script("list(map_in_forks(lambda at: 1 / (at - 5), range(9)))").stderr
    killed = run_script("list(map_in_forks(lambda at: at == 5 and os.kill(os.getpid(), 9), range(9)))")
    assert "was killed, perhaps for lack of memory" in killed.stderr


def test_forks_outlive_a_sigterm_that_is_not_from_their_parent():
    done = run_script(
        "print(sum(map_in_forks(lambda at: (os.kill(os.getpid(), 15), time.sleep(0.02), at)[2], range(9))))"
    )
    assert (done.stdout, done.stderr) == ("36\n", "")


def test_the_death_of_one_fork_ends_a_busy_one():
    done = run_script("list(map_in_forks(lambda at: os.kill(os.getpid(), 9) if at else time.sleep(600), range(9)))")
    assert "was killed" in done.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_during_the_forking_is_not_lost(name):
    done = run_script(f"""
import signal
signal.signal(signal.{name}, signal.default_int_handler)
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.{name}))
try: list(map_in_forks(abs, range(9)))
except KeyboardInterrupt: print("stopped")
""")
    assert (done.stdout, done.stderr) == ("stopped\n", "")


def test_a_worker_of_a_pool_does_the_work_itself():
    done = run_script("""
import multiprocessing
def total(count): return sum(map_in_forks(abs, range(count)))
print(multiprocessing.get_context("fork").Pool(1).map(total, [10]))
""")
    assert done.stdout == "[45]\n"


def test_forks_end_when_their_parent_is_killed():
    with psutil.Popen([sys.executable, "-c", IMPORTS + "list(map_in_forks(time.sleep, [600] * 9))"]) as parent:
        try:
            forks = wait_until(lambda: len(children := parent.children()) > 1 and children)
        finally:
            parent.kill()

    def has_exited(fork):
        try:
            return fork.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(lambda: all(map(has_exited, forks)), timeout=30)


def test_a_worker_killed_while_writing_its_result_fails_the_run_and_leaves_no_partial_file(tmp_path):
    completed = run_script(f"""
import pathlib, pickle
from factorline.io.output import ResultWriter
from factorline.io.result_layout import ResultLayout
from factorline.process import Channel

def write_half_and_die(channel, message):
    payload = pickle.dumps(message, protocol=5)
    channel._writer.write(payload[: len(payload) // 2])
    channel._writer.flush()
    os.kill(os.getpid(), 9)

def encode_batch(index):
    if index == 5:
        Channel.send_message = write_half_and_die
    return b"x" * 1_000_000

writer = ResultWriter(pathlib.Path({str(tmp_path / "out.jsonl")!r}), ResultLayout("score"))
writer.write_chunks(map_in_forks(encode_batch, range(20)))
""")
    assert completed.returncode == 1
    assert "was killed" in completed.stderr
    assert list(tmp_path.iterdir()) == []
