"""The fixtures give a spec and its examples. These tests import torch, so they run apart from all others."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from fitting import cases

EMBEDDING_RANKERS = {
    "labeller": lambda: cases.create_labeller(40),
    "labeller, sampled negatives": lambda: cases.create_labeller(4000),
    "labeller, binary": lambda: cases.create_labeller(4000, objective="binary", negatives="empirical"),
    "labeller, partial labels": cases.create_labeller_with_partial_labels,
    "labeller, pretrained": cases.create_pretrained_labeller,
    "recommender": lambda: cases.create_recommender(60),
    "recommender, sampled negatives": lambda: cases.create_recommender(4000),
}
CNN_RANKERS = {
    "deep-in-cnn": lambda: cases.create_cnn_labeller(8, "binary"),
    "tagspace": lambda: cases.create_cnn_labeller(0, "softmax"),
}
ROW_MODELS = [("dot", "squared"), ("weighted", "logistic"), ("neural", "squared"), ("weighted", "softmax")]


@pytest.fixture(params=EMBEDDING_RANKERS)
def embedding_ranker_case(request):
    return EMBEDDING_RANKERS[request.param]()


@pytest.fixture(params=EMBEDDING_RANKERS | CNN_RANKERS)
def ranker_case(request):
    return (EMBEDDING_RANKERS | CNN_RANKERS)[request.param]()


@pytest.fixture(params=ROW_MODELS, ids="-".join)
def row_model_case(request):
    return cases.create_row_model(*request.param)


@pytest.fixture(scope="session")
def encoder_directory(tmp_path_factory):
    """A tiny BERT with random weights, in Hugging Face's layout."""
    transformers = pytest.importorskip("transformers")
    directory = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **sizes)).save_pretrained(directory)
    token_ids = {token: index for index, token in enumerate(["[PAD]", "[UNK]", "red", "green", "blue"])}
    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    return directory
