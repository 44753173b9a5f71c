"""Choose where to train, and in what precision. A GPU is used only after one step on it has matched the CPU's."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from factorline.errors import InputError, TrainingError
from factorline_training.neural import distributed

CPU = torch.device("cpu")
MIN_GPU_SECONDS = 10.0
"""With `auto`, a job of fewer estimated CPU seconds stays there: starting CUDA and checking a step take seconds."""
MAX_STEP_ERROR = 0.25
"""Relative. It allows for bfloat16, in which a CNN's max pooling picks other windows among near ties."""
_DENSE_OPERATIONS_PER_SECOND = 3e10
_SPARSE_OPERATIONS_PER_SECOND = 1e9
_NORM_FLOOR = 0.01

TrialStep = Callable[[torch.device], Sequence[Tensor]]
"""Runs one deterministic step of a new model on a device, and returns its gradients or parameter updates."""


def estimate_cpu_seconds(dense_operation_count: float, sparse_operation_count: float) -> float:
    """From the multiply-adds of a training's forward passes: in matrix products, and in sums of table rows."""
    return dense_operation_count / _DENSE_OPERATIONS_PER_SECOND + sparse_operation_count / _SPARSE_OPERATIONS_PER_SECOND


def find_gpu(device_name: str) -> torch.device | None:
    """This rank's GPU. None if `device_name` is `cpu`, or is `auto` on a machine without one."""
    if device_name != "cpu" and torch.cuda.is_available():
        if distributed.get_rank_count() == 1:
            return torch.device("cuda")
        local_rank = int(os.environ["LOCAL_RANK"])
        gpu_count = torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise InputError(f"Each process needs a GPU, and this machine has {gpu_count}. Lower --nproc-per-node.")
        return torch.device("cuda", local_rank)
    if device_name == "cuda":
        raise InputError("The device is cuda, but torch finds no GPU. Install a CUDA build of torch, or choose cpu.")
    return None


def choose_device(
    device_name: str,
    cpu_seconds: float,
    run_step: TrialStep,
    notify: Callable[[str], None],
    run_fast_step: Mapping[str, TrialStep] | None = None,
) -> tuple[torch.device, bool]:
    """The device for the setting `device_name`, and whether the fast path is to be used on it.

    `run_step` on the CPU gives the expected result. `run_fast_step` holds the step of a GPU-only fast path under its
    description. It is tried first, and `run_step` on the GPU only if it fails. All ranks reach the same decision.
    """
    if device_name == "auto" and cpu_seconds < MIN_GPU_SECONDS:
        return CPU, False
    gpu = find_gpu(device_name)
    if gpu is None:
        return CPU, False
    with distributed.run_alone():
        expected = run_step(CPU)
    notices = []
    for description, run in (run_fast_step or {}).items():
        failure = _check_step(run, gpu, expected)
        if failure is None:
            return gpu, True
        notices.append(f"Training on the GPU without {description}, whose check failed: {failure}.")
    failure = _check_step(run_step, gpu, expected)
    if failure is None:
        for notice in notices:
            notify(notice)
        return gpu, False
    if device_name == "cuda":
        raise TrainingError(f"The device is cuda, but the GPU's check failed: {failure}. Set device to auto or cpu.")
    notify(f"Training on the CPU, because the GPU's check failed: {failure}.")
    return CPU, False


def _check_step(run_step: TrialStep, gpu: torch.device, expected: Sequence[Tensor]) -> str | None:
    """Why the step is unusable on the GPU of some rank, or None if it matches `expected` on all."""
    failure = None
    try:
        if gpu.index is not None:
            torch.cuda.set_device(gpu)
        torch.rand(1, device=gpu)  # A trial step draws nothing, and a failed graph capture can break the generator.
        with distributed.run_alone():
            step_error = compute_step_error(run_step(gpu), expected)
        if not step_error <= MAX_STEP_ERROR:
            failure = f"one step differs from the CPU's by {step_error:.2g} of its norm (limit {MAX_STEP_ERROR})"
    except Exception as error:  # The driver, CUDA libraries, Triton and the C compiler each raise their own types.
        first_line = str(error).strip().partition("\n")[0]
        failure = f"{type(error).__name__}: {first_line[:200].rstrip('.')}"
    return next(filter(None, distributed.gather_objects(failure)), None)


def compute_step_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative error of a tensor, or NaN. A tensor near zero is measured against the others' norm."""
    differences = torch.stack([torch.dist(left.cpu(), right) for left, right in zip(actual, expected, strict=True)])
    norms = torch.stack([torch.linalg.vector_norm(values) for values in expected])
    return float((differences / (norms + _NORM_FLOOR * norms.max() + 1e-12)).max())


def seed_generators(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, this leaves CUDA alone when `device` is the CPU, as it is after a failed check."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def get_score_precision(device: torch.device) -> torch.dtype:
    """Scoring a batch in half precision is several times as fast where the hardware has it, and slower elsewhere."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def use_precision(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    """Autocast to `precision`, without the cache of cast weights, which a CUDA graph cannot hold."""
    return nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision, cache_enabled=False)
