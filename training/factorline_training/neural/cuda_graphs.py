"""Replay a step as one CUDA graph, since launching its kernels one by one takes longer than running them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class StepGraphs:
    """Runs a step once for each call: eagerly at the first call with some shapes, and from a graph after that.

    The eager call compiles kernels and allocates library workspaces, which a capture may not do.
    """

    def __init__(self) -> None:
        self._capacities: list[int] | None = None
        self._graphs: dict[Hashable, _CapturedGraph | None] = {}

    def run_step(self, step: Callable[..., Tensor], capacities: list[int], *inputs: Tensor) -> Tensor:
        """`step(*inputs)`. The result is valid until the next call.

        `step` must never wait for the device, and must launch the same kernels while the shapes of `inputs` and the
        `capacities` of its padded arrays stay the same.
        """
        if not inputs[0].is_cuda:
            return step(*inputs)
        if capacities != self._capacities:
            self._capacities = capacities
            self._graphs = {}
            self._pool = torch.cuda.graph_pool_handle()
            self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        shapes = tuple(values.shape for values in inputs)
        if shapes not in self._graphs:
            self._graphs[shapes] = None
            return self._warm_up(step, inputs)
        captured = self._graphs[shapes] or self._capture_graph(step, inputs)
        self._graphs[shapes] = captured
        for buffer, values in zip(captured.inputs, inputs, strict=True):
            buffer.copy_(values)
        captured.graph.replay()
        return captured.output

    def _warm_up(self, step: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return step(*inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_graph(self, step: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> _CapturedGraph:
        buffers = [values.clone() for values in inputs]
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread polls the device, which the default capture mode treats as an error.
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            output = step(*buffers)
        return _CapturedGraph(graph, buffers, output)
