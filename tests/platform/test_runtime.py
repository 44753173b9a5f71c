"""CUDA sessions of ONNX Runtime. The CPU build falls back as onnxruntime-gpu does without its CUDA libraries."""

from unittest.mock import Mock

import onnxruntime
import pytest
from onnx import TensorProto, helper

from factorline.encoders import onnx_session
from factorline.errors import InputError

PROVIDERS = ["CUDAExecutionProvider", "CPUExecutionProvider"]
pytestmark = pytest.mark.skipif(PROVIDERS[0] in onnxruntime.get_available_providers(), reason="needs the CPU build")


@pytest.fixture
def network():
    source, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", [source], [result])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def test_the_cpu_build_is_refused_for_cuda(network):
    with pytest.raises(InputError, match="Swap onnxruntime for onnxruntime-gpu"):
        onnx_session.create_session(network, "cuda")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_fallback_to_the_cpu_is_an_error(network, monkeypatch, capsys):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: PROVIDERS)
    with pytest.raises(InputError, match="could not initialise CUDAExecutionProvider"):
        onnx_session.create_session(network, "cuda")
    assert capsys.readouterr().out == ""


def test_libraries_are_preloaded_and_fallback_is_disabled(network, monkeypatch):
    library = Mock()
    library.InferenceSession.return_value.get_providers.return_value = PROVIDERS
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: PROVIDERS)
    monkeypatch.setattr(onnxruntime, "preload_dlls", library.preload_dlls)
    monkeypatch.setattr(onnxruntime, "InferenceSession", library.InferenceSession)
    session = onnx_session.create_session(network, "cuda")
    assert [name for name, _, _ in library.mock_calls[:2]] == ["preload_dlls", "InferenceSession"]
    session.disable_fallback.assert_called_once_with()


def test_the_default_thread_count_is_the_available_cpu_count(network, monkeypatch):
    monkeypatch.setattr(onnx_session, "get_cpu_count", lambda: 3)
    assert onnx_session.create_session(network).get_session_options().intra_op_num_threads == 3
