"""The child-process helper under jobs, the trainer, the parser sandbox and the fork pool."""

import os
import signal

import psutil
import pytest

from factorline.errors import ProcessKilledError, TrainingError
from factorline.process import ChannelClosedError, ChildProcess, create_exit_error
from support import has_ended, wait_until

CHILD_SOURCE = """
import os, subprocess, sys
from factorline.process import connect_to_parent

channel = connect_to_parent(sys.argv[1])
print("printed by a library", flush=True)
while True:
    message = channel.receive_message()
    if message == "start a grandchild":
        channel.send_message(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
    elif message == "send a partial message":
        channel._writer.write(b'["cut' if sys.argv[1] == "json" else b"\\x80\\x05\\x95")
        channel._writer.flush()
        os._exit(3)
    else:
        channel.send_message(message)
        channel.send_message("end")
"""


@pytest.fixture(params=["pickle", "json"])
def child(request, tmp_path):
    (tmp_path / "echo_child.py").write_text(CHILD_SOURCE)
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with ChildProcess.spawn_module(
        "echo_child",
        request.param,
        environment=os.environ | {"PYTHONPATH": python_path},
        serialization=request.param,
        new_process_group=True,
    ) as process:
        yield process


def test_messages_arrive_intact_and_prints_stay_out_of_the_channel(child):
    message = {"text": "Åsa\n\ud800" * 100_000, "numbers": [1, 2.5, None]}
    child.channel.send_message(message)
    assert child.channel.receive_message() == message
    assert child.channel.receive_message() == "end"


def test_waiting_times_out_only_without_a_pending_message(child):
    assert not child.channel.wait_for_message(0.01)
    child.channel.send_message("first")
    for expected in ("first", "end"):
        assert child.channel.wait_for_message(60)
        assert child.channel.receive_message() == expected
    assert not child.channel.wait_for_message(0.01)


def test_an_exit_within_a_message_closes_the_channel(child):
    child.channel.send_message("send a partial message")
    with pytest.raises(ChannelClosedError):
        child.channel.receive_message()
    assert child.wait_for_exit() == 3
    with pytest.raises(ChannelClosedError):
        child.channel.send_message("too late")


def test_killing_a_process_group_also_kills_descendants(child):
    child.channel.send_message("start a grandchild")
    grandchild = psutil.Process(child.channel.receive_message())
    child.send_sigkill()
    assert child.wait_for_exit() == -signal.SIGKILL
    assert not child.is_running()
    wait_until(lambda: has_ended(grandchild))


@pytest.mark.parametrize(
    ("status", "expected_type", "expected_text"),
    [
        (-signal.SIGKILL, ProcessKilledError, "lack of memory. Use less."),
        (-signal.SIGSEGV, ProcessKilledError, "ended by a signal"),
        (2, TrainingError, "status 2. See the log."),
    ],
)
def test_only_an_exit_by_signal_is_retryable(status, expected_type, expected_text):
    error = create_exit_error("The child", status, "Use less.", "See the log.")
    assert type(error) is expected_type
    assert expected_text in str(error)
