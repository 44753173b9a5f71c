"""Every neural model's step on fake tensors: it fails on an operand on the wrong device, and on a wait for the device.

The fake device is `meta`, because a CPU build of torch has no backward pass for fake CUDA tensors.
"""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from factorline.settings import Settings
from factorline_training.coordination.fine_tuning import create_fine_tuning_spec
from factorline_training.neural.models import base, fine_tuning
from factorline_training.neural.models.factory import create_model
from factorline_training.neural.models.row_model import RowModel
from factorline_training.neural.pretrained.transformer import PretrainedTransformer
from factorline_training.neural.resident import matrix
from factorline_training.specs import FineTuningExamples
from fitting.cases import create_weighted_labeller

DEVICE = torch.device("meta")
aten = torch.ops.aten


class PlacementCheck(TorchDispatchMode):
    """Adds what fake tensors allow but a GPU waits for: host indices, boolean masks and copies to the host."""

    def __init__(self):
        super().__init__()
        self.uploaded_element_count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        output = operator(*arguments, **keywords or {})
        inputs = [value for value in tree_leaves((arguments, keywords)) if isinstance(value, torch.Tensor)]
        outputs = [value for value in tree_leaves(output) if isinstance(value, torch.Tensor)]
        host_inputs = [value for value in inputs if value.device != DEVICE and value.ndim]
        if any(value.device == DEVICE for value in inputs):
            assert not host_inputs, f"{operator} has an operand on the host"
            assert all(value.device == DEVICE for value in outputs), f"{operator} copies to the host"
        elif any(value.device == DEVICE for value in outputs):
            self.uploaded_element_count += sum(value.numel() for value in host_inputs)
        if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            assert all(index is None or index.dtype != torch.bool for index in arguments[1]), "a boolean index waits"
        return output


def multiply_by_gathering(pattern, values, dense):
    """Fake tensors have no CSR layout."""
    return torch.nn.functional.embedding_bag(
        pattern.columns, dense, pattern.indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )


class SkippedKernel:
    """Stands in for a Triton kernel, which needs real memory."""

    def __getitem__(self, grid):
        return self.check_arguments

    def check_arguments(self, *arguments, **options):
        assert {value.device for value in arguments if isinstance(value, torch.Tensor)} == {DEVICE}


def move_parameters(module, device):
    """`Module.to` swaps parameters in place, which fake tensors do not support."""
    for submodule in module.modules():
        for name, weight in list(submodule.named_parameters(recurse=False)):
            submodule.register_parameter(name, torch.nn.Parameter(weight.detach().to(device)))
        for name, buffer in list(submodule.named_buffers(recurse=False)):
            setattr(submodule, name, buffer.to(device))
    return module


@pytest.fixture
def fake_device(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "to", move_parameters)
    monkeypatch.setattr(matrix, "multiply_csr", multiply_by_gathering)
    monkeypatch.setattr(base, "get_score_precision", lambda device: torch.float32)
    with FakeTensorMode(allow_non_fake_inputs=True):
        yield


@pytest.mark.parametrize(
    "run_faulty_step",
    [
        lambda values: values + torch.ones(3),
        lambda values: values[torch.tensor([0, 1])],
        lambda values: float(values.sum()),
        lambda values: bool(values.any()),
        lambda values: values[values > 0],
        lambda values: values.nonzero(),
        lambda values: values.unique(),
        lambda values: values.cpu(),
    ],
)
def test_check_rejects_faulty_steps(fake_device, run_faulty_step):
    values = torch.ones(3, device=DEVICE)
    with pytest.raises((AssertionError, RuntimeError)), PlacementCheck():
        run_faulty_step(values)


def test_fast_step_uploads_only_row_indices(ranker_case, fake_device, monkeypatch):
    spec, examples = ranker_case
    if spec.cnns:
        kernels = pytest.importorskip("factorline_training.neural.cnn.kernels")
        for name in ("compute_peaks", "compute_filter_gradient", "compute_word_gradient"):
            monkeypatch.setattr(kernels, name, SkippedKernel())
    model = create_model(spec, examples, True, DEVICE)
    rows = np.arange(50)
    with PlacementCheck() as check:
        loss = model.train_step(rows, np.random.default_rng(0), 5.0, 1.0)
    assert loss.device == DEVICE
    assert len(rows) <= check.uploaded_element_count <= len(rows) + 2  # With the temperature and the rate.


def test_step_on_host_built_batch_never_waits(ranker_case, fake_device):
    model = create_model(*ranker_case, False, DEVICE)
    with PlacementCheck():
        loss = model.train_step(np.arange(50), np.random.default_rng(0), 5.0, 1.0)
    assert loss.device == DEVICE


def test_step_with_pair_weights_and_a_layer_never_waits(fake_device):
    model = create_model(*create_weighted_labeller(), False, DEVICE)
    with PlacementCheck():
        loss = model.train_step(np.arange(50), np.random.default_rng(0), 5.0, 1.0)
    assert loss.device == DEVICE


def test_row_model_step_never_waits(row_model_case, fake_device, monkeypatch):
    monkeypatch.setattr(RowModel, "_sample_normal", lambda model, shape: np.ones(shape, dtype=np.float32))
    model = create_model(*row_model_case, False, DEVICE)
    with PlacementCheck():
        loss = model.train_step(np.arange(16), np.random.default_rng(0), 1.0, 1.0)
    assert loss.device == DEVICE


@pytest.fixture
def transformer(encoder_directory, monkeypatch):
    """It is loaded before tensors become fake."""
    monkeypatch.setenv("USE_HUB_KERNELS", "0")  # As in the fitting process.
    return PretrainedTransformer(encoder_directory)


@pytest.mark.parametrize("objective", ["softmax", "squared"])
def test_fine_tuning_step_never_waits(transformer, objective, fake_device, monkeypatch):
    monkeypatch.setattr(fine_tuning, "load_transformer", lambda spec: transformer)
    monkeypatch.setitem(fine_tuning._MAX_TOKEN_COUNTS, "cuda", 6)  # Two micro-batches.
    targets = csr_array(np.eye(4, dtype=np.float32)) if objective == "softmax" else np.arange(4.0)
    examples = FineTuningExamples(["red green blue", "red", "blue green", "green"], targets)
    model = create_model(create_fine_tuning_spec(None, 4, objective, Settings()), examples, False, DEVICE)
    random = np.random.default_rng(0)
    (rows,) = model.create_batches(np.arange(4), random)
    with PlacementCheck():
        loss = model.train_step(rows, random, 1.0, 1.0)
    assert loss.device == DEVICE
