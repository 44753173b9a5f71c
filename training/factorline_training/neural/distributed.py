"""Train one model in several processes. Each takes a shard of every batch, and all apply the summed gradients.

The same calls serve Gloo and NCCL: torch selects by a tensor's device. Without torchrun there is one rank.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from factorline.arrays import IntArray

_TIMEOUT = timedelta(days=7)
"""The other ranks wait while rank 0 reads or evaluates. A rank that dies is noticed at once, by its socket."""
_is_alone = ContextVar("is_alone", default=False)


def join_group() -> None:
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, timeout=_TIMEOUT)


@contextmanager
def run_alone() -> Iterator[None]:
    """Steps in this context exchange nothing, so a rank that fails in one leaves no other waiting."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def get_rank_count() -> int:
    return dist.get_world_size() if dist.is_initialized() and not _is_alone.get() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def broadcast_message(message: Any = None) -> Any:
    """Return the `message` of rank 0 in every rank."""
    messages = [message]
    if get_rank_count() > 1:
        dist.broadcast_object_list(messages, src=0, device=torch.device("cpu"))
    return messages[0]


def gather_objects(value: Any) -> list[Any]:
    """Return every rank's `value` in every rank. They travel between hosts, so a failed GPU is not involved."""
    if get_rank_count() == 1:
        return [value]
    values = []
    for source_rank in range(get_rank_count()):
        message = [value]
        dist.broadcast_object_list(message, src=source_rank, device=torch.device("cpu"))
        values += message
    return values


def shard_rows(rows: IntArray) -> IntArray:
    """Return this rank's shard of `rows`. No shard is empty, since every rank must take every step."""
    return rows[get_rank() % len(rows) :: get_rank_count()]


def sum_over_ranks(values: Tensor) -> Tensor:
    """Replace `values` by their sum over all ranks, and return them."""
    if get_rank_count() > 1:
        dist.all_reduce(values)
    return values


def gather_rows(rows: IntArray, values: Tensor) -> tuple[IntArray, Tensor]:
    """Return the `rows` and `values` of all ranks, concatenated. It replaces the sparse all-reduce that NCCL lacks.

    Row indices travel between hosts and values between devices, so no host waits for its device.
    """
    row_counts = _gather_tensors(torch.tensor([len(rows)]))[:, 0].tolist()
    padding = max(row_counts) - len(rows)

    def gather_and_unpad(padded: Tensor) -> Tensor:
        blocks = zip(_gather_tensors(padded), row_counts, strict=True)
        return torch.cat([block[:row_count] for block, row_count in blocks])

    all_rows = gather_and_unpad(torch.from_numpy(np.pad(rows.astype(np.int64), (0, padding))))
    return all_rows.numpy(), gather_and_unpad(torch.nn.functional.pad(values, (0, 0, 0, padding)))


def _gather_tensors(values: Tensor) -> Tensor:
    """Return the `values` of all ranks, stacked."""
    gathered = values.new_empty(get_rank_count(), *values.shape)
    if values.numel():
        dist.all_gather(list(gathered), values.contiguous())
    return gathered
