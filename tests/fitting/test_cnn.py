"""The text CNN against naive loops in float64, its kernels against plain PyTorch, and its export against itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.cnn import CnnEncoder
from factorline.features.text.scanner import TextScanner
from factorline.features.text.sequences import TokenSequences
from factorline_training.features.words.spec import CnnSpec
from factorline_training.neural.cnn import sparse
from factorline_training.neural.cnn.check import compute_reference_peaks
from factorline_training.neural.cnn.network import TextCnn

VOCABULARY_SIZE = 30
token_lists = st.lists(st.lists(st.integers(0, VOCABULARY_SIZE - 1), max_size=70), min_size=1, max_size=6)
few_examples = settings(max_examples=25, deadline=None, derandomize=True)


def encode_texts(texts):
    scanner = TextScanner({f"w{number}": number for number in range(1, VOCABULARY_SIZE)}, {}, {}, {})
    return TokenSequences.from_batch(scanner.scan_texts([" ".join(f"w{number}" for number in text) for text in texts]))


def create_cnn(hidden):
    torch.manual_seed(0)
    words = np.random.default_rng(0).standard_normal((VOCABULARY_SIZE, 5), dtype=np.float32)
    words[0] = 0
    cnn = TextCnn(CnnSpec(words, filters=7, hidden=hidden), dimensions=4).eval()
    with torch.no_grad():
        for layer in cnn.layers.values():
            layer.add_(0.3 * torch.randn_like(layer))
    return cnn


def compute_reference_vector(text, cnn):
    """Appendix A.2, step by step."""
    weights = {
        name.removeprefix("layers."): weight.detach().double().numpy() for name, weight in cnn.named_parameters()
    }
    activation = (lambda x: max(x, 0)) if "hidden" in weights else np.tanh
    padded = [0, *(text or [0]), 0]
    pooled = [
        max(
            activation(
                bias + sum(filter_weights.reshape(3, -1)[k] @ weights["words"][padded[position + k]] for k in range(3))
            )
            for position in range(len(padded) - 2)
        )
        for filter_weights, bias in zip(weights["filters"], weights["filter_biases"], strict=True)
    ]
    if "hidden" not in weights:
        return weights["last"] @ pooled + weights["last_biases"]
    output = (
        weights["last"] @ np.maximum(weights["hidden"] @ pooled + weights["hidden_biases"], 0) + weights["last_biases"]
    )
    return np.where(output > 0, output, weights["slopes"] * output)


@few_examples
@given(token_lists, st.sampled_from([0, 6]))
def test_the_network_equals_the_appendix(texts, hidden):
    cnn = create_cnn(hidden).double()
    assert np.allclose(
        cnn(encode_texts(texts)).detach(), [compute_reference_vector(text, cnn) for text in texts], atol=1e-10
    )


@few_examples
@given(token_lists, st.sampled_from([1, 2**20]))
def test_the_sparse_backward_pass_equals_autograd(texts, max_response_count):
    cnn, texts = create_cnn(6).double(), encode_texts(texts)
    weights, peak_gradient = (cnn.words, cnn.filters), torch.randn(len(texts), 7).double()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sparse._MAX_RESPONSE_COUNTS, "cpu", max_response_count)
        gradients = torch.autograd.grad(sparse.compute_sparse_peaks(texts, *weights), weights, peak_gradient)
    for actual, expected in zip(
        gradients, torch.autograd.grad(compute_reference_peaks(texts, *weights), weights, peak_gradient), strict=True
    ):
        assert torch.allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("hidden", [0, 6])
def test_the_served_network_reads_long_texts_whole_and_ignores_the_batch(hidden, tmp_path):
    cnn = create_cnn(hidden)
    cnn.export_encoder().save(VersionDirectory(tmp_path), "cnn")
    served = CnnEncoder.load(VersionDirectory(tmp_path), "cnn")
    texts = [[], [1, 2] * 10_000 + [7, 8, 9], [3], [1, 2] * 10_000, [4, 0, 5, 6] * 5]
    batch_vectors = served.encode(encode_texts(texts))
    assert np.allclose(batch_vectors, cnn(encode_texts(texts)).detach(), atol=1e-5)
    assert np.allclose(batch_vectors, [served.encode(encode_texts([text]))[0] for text in texts], atol=1e-6)
    assert not np.allclose(batch_vectors[1], batch_vectors[3], atol=1e-3)
    words, occluded_vectors = served.encode_occluded(encode_texts([[3]]))
    assert words.tolist() == [0, 3]
    assert np.allclose(occluded_vectors, batch_vectors[[2, 0]], atol=1e-5)


def run_in_subprocess(code, **environment):
    """Triton decides on import whether it interprets."""
    options = {"env": os.environ | environment, "cwd": Path(__file__).parents[1], "capture_output": True, "text": True}
    process = subprocess.run([sys.executable, "-c", code], **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_the_fused_kernels_equal_plain_pytorch_under_the_interpreter():
    pytest.importorskip("triton")
    code = """if True:
        import json, torch
        from factorline_training.neural.cnn.check import measure_fused_errors
        from fitting.test_cnn_ranker import measure_fused_step_error
        full = measure_fused_errors([0, 1, 63, 64, 65, 600], 50, 130, torch.float32, "cpu")
        half = measure_fused_errors([5] * 17, 3, 9, torch.float16, "cpu")
        print(json.dumps([full, half, measure_fused_step_error()]))"""
    float32_errors, float16_errors, step = run_in_subprocess(code, TRITON_INTERPRET="1")
    assert max(float32_errors.values()) < 2e-5
    assert max(float16_errors.values()) < 2e-3
    assert step < 1e-4


@pytest.mark.parametrize("name", ["compute_peaks", "compute_filter_gradient", "compute_word_gradient"])
def test_the_fused_kernels_compile_for_an_h100(name, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from factorline_training.neural.cnn import fused, kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(kernels, name)
    block = fused.FORWARD_FILTERS if name == "compute_peaks" else fused.BACKWARD_FILTERS
    sizes = {"FILTERS": 1024, "WIDTH": 64, "TILE": fused.TILE, "TEXTS": fused.TEXTS_PER_PROGRAM, "BLOCK": block}
    types = {"tokens": "*i32", "starts": "*i64", "lengths": "*i64", "peak_positions": "*i32", "text_count": "i32"}
    types |= {"words": "*bf16", "filters": "*bf16"} | dict.fromkeys(sizes, "constexpr")
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, {key: sizes[key] for key in sizes if key in signature})
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert compiled.metadata.shared < 227 * 1024
    assert ("wgmma" in compiled.asm["ptx"]) == (name != "compute_filter_gradient")
