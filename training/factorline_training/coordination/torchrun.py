"""This process's rank among those that `torchrun` started. The module is light enough for the CLI to import."""

import os


def get_process_count() -> int:
    """Return how many processes train together. Other launchers set WORLD_SIZE too, for unrelated processes."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_follower() -> bool:
    """Rank 0 reads the data and writes the version. The other ranks only compute their shard of each step."""
    return get_process_count() > 1 and os.environ["RANK"] != "0"


def run_follower() -> None:
    """Take part in the training of rank 0 until it ends."""
    import subprocess

    from factorline.errors import TrainingError
    from factorline.process import build_module_command
    from factorline_training.coordination.client import build_environment

    command = build_module_command("factorline_training.neural.follower")
    status = subprocess.run(command, env=build_environment(), check=False).returncode
    if status:
        raise TrainingError(f"Rank {os.environ['RANK']} ended with status {status}; its error is above.")
