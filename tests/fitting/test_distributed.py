"""Without dropout, ranks that share each batch take the same steps as one process."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from factorline.settings import Settings
from factorline_training.coordination.fine_tuning import create_fine_tuning_spec
from factorline_training.neural import device, distributed
from factorline_training.neural.models import base
from factorline_training.neural.models.factory import create_model, remove_dropout
from factorline_training.neural.trainer import Trainer
from factorline_training.specs import FineTuningExamples
from fitting import cases


def compute_epoch_update(spec, examples):
    trainer = Trainer(remove_dropout(spec), examples, lambda fraction: None, print)
    tensors = trainer.model.get_state_tensors()
    if isinstance(examples, FineTuningExamples):
        trainer.model.transformer.eval()  # No dropout.
        tensors = trainer.model.get_checked_tensors()  # Adam's steps amplify the rounding of near-zero gradients.
    initial_tensors = [tensor.detach().clone() for tensor in tensors]
    trainer.run_epoch(0, 8.0)
    updates = [final.detach() - initial for final, initial in zip(tensors, initial_tensors, strict=True)]
    return torch.cat([update.flatten() for update in updates])


def compute_resident_update():
    spec, examples = cases.create_labeller(40)
    model = create_model(remove_dropout(spec), examples, True, device.CPU)
    initial_table = model.get_state_tensors()[0].clone()
    for rows in np.arange(90).reshape(3, 30):
        model.train_step(distributed.shard_rows(rows), np.random.default_rng(0), 6.0, 1.0)
    return model.get_state_tensors()[0] - initial_table


def run_rank(encoder_directory):
    """Print the relative error of each model's update, and the device after a check that fails on rank 1."""
    base.get_score_precision = lambda device: torch.float32
    ranker_spec, ranker_examples = cases.create_planted_ranker(30)
    cnn_spec, cnn_examples = cases.create_planted_cnn(hidden_size=0, objective="softmax")
    model_cases = [
        (replace(ranker_spec, rows=ranker_spec.rows[:147]), ranker_examples),
        (replace(cnn_spec, rows=cnn_spec.rows[:47]), cnn_examples),
        cases.create_weighted_labeller(),
        cases.create_row_model("weighted", "softmax"),
        (
            create_fine_tuning_spec(encoder_directory, 80, "logistic", Settings(device="cpu")),
            FineTuningExamples(["red green", "blue", "green"] * 26 + ["red"] * 2, np.arange(80.0) % 2),
        ),
    ]
    measurements = [*(partial(compute_epoch_update, *case) for case in model_cases), compute_resident_update]
    expected_updates = [measure() for measure in measurements]
    distributed.join_group()
    errors = [
        float((measure() - expected).norm() / expected.norm())
        for measure, expected in zip(measurements, expected_updates, strict=True)
    ]

    def run_step_that_fails_on_rank_1(step_device):
        is_faulty = step_device is gpu and distributed.get_rank() == 1
        return [distributed.sum_over_ranks(torch.ones(3)) * (-1 if is_faulty else 1)]

    gpu = torch.device("meta")
    device.find_gpu = lambda device_name: gpu
    chosen_device, _ = device.choose_device("auto", 1e9, run_step_that_fails_on_rank_1, print)
    print(json.dumps({"errors": errors, "device": chosen_device.type}))
    torch.distributed.destroy_process_group()


def test_two_ranks_end_with_the_weights_of_one_process(encoder_directory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    loopback_interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    environment |= {"GLOO_SOCKET_IFNAME": loopback_interface, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "fitting.test_distributed", encoder_directory]
    processes = [
        subprocess.Popen(
            command, env=environment | {"RANK": rank}, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    try:
        results = [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert results[0] == results[1]
    assert max(results[0]["errors"]) < 1e-3
    assert results[0]["device"] == "cpu"


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
