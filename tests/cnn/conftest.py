import os
import socket
import subprocess
import sys

import pytest

from support import COMMAND


@pytest.fixture(scope="session")
def torchrun():
    """Runs `factorline train` in two processes that talk over the loopback interface."""

    def run_training(home, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
        addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
        loopback_interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        process = subprocess.run(
            [*launcher, *addresses, COMMAND, "train", *map(str, arguments), "--device=cpu"],
            env=os.environ | {"FACTORLINE_HOME": str(home), "GLOO_SOCKET_IFNAME": loopback_interface},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        return process

    return run_training
