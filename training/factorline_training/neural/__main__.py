"""The fitting process: execute the requests of a `TrainerClient` in order, and answer each."""

import ctypes
import gc
import os
import signal
import socket
import sys
from contextlib import closing, suppress
from threading import Thread

from factorline.errors import FactorlineError, TrainingError
from factorline.process import Channel, ChannelClosedError, connect_to_parent
from factorline_training.coordination.client import create_process_error
from factorline_training.coordination.messages import Failure, ForkProcess, Response, Result

_PR_SET_PDEATHSIG = 1
"""The option of Linux's `prctl` that sends this process a signal when its parent exits."""


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when this process ends.
    channel = connect_to_parent()

    def send_response(response: Response) -> None:
        try:
            channel.send_message(response)
        except ChannelClosedError:
            os._exit(1)

    gc.disable()  # Importing torch then takes a fifth less time.
    import torch

    from factorline_training.neural.worker import OUT_OF_GPU_MEMORY, RequestHandler

    gc.freeze()
    gc.enable()

    handler = RequestHandler(send_response)
    try:
        while True:
            request = channel.receive_message()
            if not isinstance(request, ForkProcess):
                send_response(Result(handler.handle_request(request)))
                continue
            fork_channel = Channel.from_socket(socket.socket(fileno=int(sys.argv[1])))
            if _fork_process(fork_channel):
                channel.close()  # Its buffer may hold requests to the original process.
                channel = fork_channel
            else:
                send_response(Result(None))
    except ChannelClosedError:
        os._exit(0)
    except FactorlineError as error:
        send_response(Failure(error))
    except torch.OutOfMemoryError:
        send_response(Failure(TrainingError(OUT_OF_GPU_MEMORY)))
    except MemoryError:
        send_response(Failure(TrainingError("Training ran out of memory. Lower memory_mb or dimensions.")))


def _fork_process(fork_channel: Channel) -> bool:
    """Return True in the fork. The original process waits for it, and reports its exit status on `fork_channel`."""
    child_pid = os.fork()
    if child_pid == 0:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return True

    def wait_for_child() -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        with suppress(ChannelClosedError), closing(fork_channel):
            fork_channel.send_message(Failure(create_process_error(status)))

    Thread(target=wait_for_child, daemon=True).start()
    return False


if __name__ == "__main__":
    main()
