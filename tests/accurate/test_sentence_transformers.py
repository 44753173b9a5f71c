"""Served encoders against the vectors of sentence-transformers, for the modules and prompts that it saves."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import factorline_training
from accurate import reference_encoders
from accurate.reference_encoders import E5, MAX_LENGTH, TEXTS
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders import onnx_session
from factorline.encoders.pretrained.chunking import TextChunker, pad_chunks
from factorline.encoders.pretrained.encoder import NETWORK_FILE, TOKENIZER_FILE
from factorline.encoders.pretrained.quantization import dequantize_network
from factorline.errors import InputError
from factorline.settings import Settings
from factorline_training.pretrained.config import read_encoder_config
from factorline_training.pretrained.preparation import FineTuningDataset, write_encoder
from factorline_training.progress import ProgressReporter

LONG_TEXT = " ".join(TEXTS[:2] * 12)


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("references")
    subprocess.run([sys.executable, reference_encoders.__file__, "tiny", directory], check=True)
    return directory


def convert_encoder(source, output_directory, dataset=None, **settings):
    settings = Settings(pretrained=str(source), **settings)
    return write_encoder(VersionDirectory(output_directory), settings, TEXTS, ProgressReporter(None), dataset)[0]


@pytest.mark.parametrize("name", ["cls", "dense", "excluded-prompt", "legacy"])
def test_vectors_match_sentence_transformers(reference_directory, tmp_path, name):
    encoder = convert_encoder(reference_directory / name, tmp_path)
    expected = np.load(reference_directory / f"{name}.npy")
    assert np.abs(encoder.encode(TEXTS) - expected).max() < 0.02
    assert encoder.config.max_length == MAX_LENGTH
    texts = [*TEXTS, *TEXTS, LONG_TEXT]
    assert np.array_equal(encoder.encode(texts), np.concatenate([encoder.encode([text]) for text in texts]))

    chunker = TextChunker(tmp_path / TOKENIZER_FILE, MAX_LENGTH, encoder.config.prompt, encoder.config.lowercase)
    gpu_network = onnx_session.create_session(dequantize_network((tmp_path / NETWORK_FILE).read_bytes()))
    vector = gpu_network.run(None, pad_chunks(chunker.split_texts(TEXTS[:1])[0], MAX_LENGTH))[0][0, 0]
    assert np.abs(vector / np.linalg.norm(vector) - expected[0]).max() < 0.02


def test_every_chunk_has_the_prompt_and_offsets_refer_to_the_text(reference_directory, tmp_path):
    encoder = convert_encoder(reference_directory / "dense", tmp_path)
    chunker = TextChunker(tmp_path / TOKENIZER_FILE, MAX_LENGTH, encoder.config.prompt)
    (chunks,) = chunker.split_texts([LONG_TEXT])
    assert len(chunks) > 2
    assert all(chunk[:3] == chunks[0][:3] and len(chunk) <= MAX_LENGTH for chunk in chunks)
    tokens = []
    for offsets, states in encoder.iter_states_with_offsets(LONG_TEXT):
        assert states.shape == (len(offsets), 16)
        tokens += [LONG_TEXT[start:end] for start, end in offsets]
    assert "".join(tokens) == LONG_TEXT


def test_fine_tuning_keeps_the_modules_and_the_prompt(reference_directory, tmp_path):
    dataset = FineTuningDataset(TEXTS, np.arange(len(TEXTS), dtype=np.float32), "squared")
    encoder = convert_encoder(reference_directory / "dense", tmp_path, dataset, fine_tune=True, device="cpu")
    assert np.vecdot(encoder.encode(TEXTS), np.load(reference_directory / "dense.npy")).min() > 0.99


def test_a_model_without_examples_explains_with_a_dense_encoder(reference_directory, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("id,name\nbread,fresh Bread\ntrading,trading systems\n")
    pretrained = str(reference_directory / "dense")
    model = factorline_training.train(None, tmp_path / "version", labels=labels, pretrained=pretrained)
    (result,) = model.label([TEXTS[1]], explain=True)["results"]
    assert result["labels"][0]["id"] == "trading"
    spans = [span for label in result["labels"] for span in label["evidence"]]
    assert spans
    assert all(span["text"] and TEXTS[1][span["start"] : span["end"]] == span["text"] for span in spans)


@pytest.mark.long
def test_e5_gets_the_prompt_of_its_model_card(tmp_path):
    subprocess.run([sys.executable, reference_encoders.__file__, "e5", tmp_path], check=True)
    with_prompt, without_prompt = np.vecdot(np.load(tmp_path / "e5.npy"), convert_encoder(E5, tmp_path).encode(TEXTS))
    assert with_prompt.min() > 0.99
    assert (with_prompt > without_prompt).all()


@pytest.mark.parametrize(
    ("directory_name", "prompts", "expected_prompt"),
    [
        ("multilingual-e5-large", {}, "query: "),
        ("multilingual-e5-large-instruct", {}, ""),
        ("retriever", {"query": "Represent this question: ", "document": ""}, ""),
        ("retriever", {"query": "q: ", "passage": "p: "}, "q: "),
    ],
)
def test_prompt_choice(tmp_path, directory_name, prompts, expected_prompt):
    directory = tmp_path / directory_name
    directory.mkdir()
    (directory / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
    assert read_encoder_config(directory).prompt == expected_prompt


@pytest.mark.parametrize(
    ("file_name", "old", "new", "message"),
    [
        ("modules.json", "normalize.Normalize", "layer_norm.LayerNorm", "the module LayerNorm"),
        ("modules.json", "sentence_transformers.base.modules.dense", "custom", r"the module custom\.Dense"),
        ("modules.json", "pooling.Pooling", "cnn.CNN", "the modules Transformer, CNN"),
        ("modules.json", '"2_Dense"', '"../cls"', "the module path"),
        ("modules.json", '"1_Pooling"', '"1_Missing"', r"no 1_Missing/config\.json"),
        ("modules.json", "[", "", "malformed"),
        ("1_Pooling/config.json", "lasttoken", "median", "pooling_mode 'median'"),
        ("2_Dense/config.json", "torch.nn.modules.activation", "custom", r"activation_function 'custom\.Tanh'"),
        ("2_Dense/config.json", "sentence_embedding", "token_embeddings", "module_input_name"),
        ("sentence_bert_config.json", "feature-extraction", "fill-mask", "transformer_task 'fill-mask'"),
        ("config_sentence_transformers.json", '"SentenceTransformer"', '"CrossEncoder"', "model_type"),
        ("2_Dense/model.safetensors", None, None, "never a pickle"),
    ],
)
def test_unsupported_models_are_refused(reference_directory, tmp_path, file_name, old, new, message):
    source = shutil.copytree(reference_directory / "dense", tmp_path / "source")
    path = source / file_name
    if old is None:
        path.unlink()
    else:
        path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        convert_encoder(source, tmp_path)
