"""The served encoder against the published model, and its limits."""

import subprocess
import sys

import numpy as np
import pytest

from factorline.artifacts.directory import VersionDirectory
from factorline.encoders import onnx_session
from factorline.encoders.pretrained import ENGLISH_MODEL
from factorline.encoders.pretrained.chunking import pad_chunks
from factorline.encoders.pretrained.encoder import NETWORK_FILE
from factorline.encoders.pretrained.quantization import dequantize_network
from factorline.errors import InputError
from factorline.settings import Settings
from factorline_training.pretrained.preparation import is_english, write_encoder
from factorline_training.progress import ProgressReporter

TEXTS = ["How do I keep bread fresh?", "Senior C++ developer, trading systems", "", "Åsa 😀 \ud800"]
REFERENCE_SCRIPT = f"""
import sys, numpy, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("{ENGLISH_MODEL}")
model = transformers.AutoModel.from_pretrained("{ENGLISH_MODEL}")
with torch.no_grad():
    vectors = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in sys.argv[2:]]
numpy.save(sys.argv[1], torch.nn.functional.normalize(torch.stack(vectors)).numpy())
"""


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return VersionDirectory(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def encoder(version):
    return write_encoder(version, Settings(), TEXTS[:2], ProgressReporter(None))[0]


def test_vectors_are_those_of_the_published_model(encoder, tmp_path):
    subprocess.run([sys.executable, "-c", REFERENCE_SCRIPT, tmp_path / "vectors.npy", *TEXTS[:2]], check=True)
    assert np.vecdot(encoder.encode(TEXTS[:2]), np.load(tmp_path / "vectors.npy")).min() > 0.99
    assert "torch" not in sys.modules


def test_a_vector_does_not_depend_on_the_batch(encoder):
    texts = [*TEXTS, *(" ".join(["fresh bread"] * count) for count in (2, 3, 30, 400))]
    assert np.array_equal(encoder.encode(texts), np.concatenate([encoder.encode([text]) for text in texts]))


def test_a_long_text_is_not_truncated(encoder):
    start = "The committee met again and discussed the budget. " * 60
    ending = "Violins and cellos played in the orchestra. " * 30
    plain, musical, music = encoder.encode([start, start + ending, "violin and cello music"])
    assert musical @ music > plain @ music + 0.15


def test_the_network_for_a_gpu_gives_nearly_the_same_vectors(encoder, version):
    inputs = pad_chunks([[101, 7852, 2003, 4840, 102]], 5)
    quantized_network = (version.path / NETWORK_FILE).read_bytes()
    float_network = dequantize_network(quantized_network)
    quantized_states = onnx_session.create_session(quantized_network).run(None, inputs)[0]
    float_states = onnx_session.create_session(float_network).run(None, inputs)[0]
    assert b"MatMulInteger" not in float_network
    assert np.corrcoef(quantized_states.ravel(), float_states.ravel())[0, 1] > 0.995


@pytest.mark.parametrize(
    ("text", "expected_english"),
    [
        ("Senior DevOps engineer with Kubernetes experience wanted for our growing team in London", True),
        ("Wir suchen eine erfahrene Entwicklerin für unsere wachsende Abteilung", False),
        ("Nous recherchons une développeuse expérimentée pour rejoindre notre équipe", False),
        ("Ищем опытного разработчика Python в команду", False),
        ("我们正在寻找经验丰富的开发人员", False),
    ],
)
def test_the_language_chooses_the_encoder(text, expected_english):
    assert is_english([text]) == expected_english


def test_an_encoder_without_safetensors_is_refused(version, tmp_path):
    for name in ("config.json", "tokenizer.json", "pytorch_model.bin"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        write_encoder(version, Settings(pretrained=str(tmp_path)), TEXTS, ProgressReporter(None))
