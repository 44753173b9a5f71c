"""Save tiny random models with sentence-transformers, and record that library's vectors. It imports torch."""

import json
import sys
from pathlib import Path

TEXTS = ["How do I keep Bread fresh?", "Senior developer, trading systems", "", "ok"]
E5 = "intfloat/e5-small-v2"
POOLING_MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
MAX_LENGTH = 48


def save_transformer(directory):
    """A cased byte-level BPE tokenizer: the space after a prompt changes the text's first token."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["[PAD]", "[CLS]", "[SEP]"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator([*TEXTS, *(f"query: {text}" for text in TEXTS)], trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    special_tokens = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special_tokens).save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=tokenizer.get_vocab_size(), **sizes)).save_pretrained(directory)


def save_reference_encoders(output_directory):
    import numpy as np
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    save_transformer(output_directory / "transformer")
    prompts = {"query": "query: ", "document": "passage: "}
    all_modes = [Pooling(32, POOLING_MODES), Dense(192, 24), Normalize(), Dense(24, 16, False, torch.nn.GELU())]
    residuals = [Dense(192, 24, use_residual=True), Dense(24, 24, activation_function=None, use_residual=True)]
    variants = {
        "cls": ([Pooling(32, "cls"), Normalize()], {}),
        "dense": (all_modes, {"prompts": prompts}),
        "excluded-prompt": (
            [Pooling(32, POOLING_MODES, include_prompt=False), *residuals],
            {"prompts": {"topic": "query:"}, "default_prompt_name": "topic", "truncate_dim": 20},
        ),
        "legacy": ([Pooling(32, ("max", "mean"))], {}),
    }
    for name, (modules, options) in variants.items():
        directory = output_directory / name
        transformer = Transformer(str(output_directory / "transformer"), max_seq_length=MAX_LENGTH)
        SentenceTransformer(modules=[transformer, *modules], device="cpu", **options).save(
            str(directory), create_model_card=False
        )
        if name == "legacy":
            pooling = {
                "word_embedding_dimension": 32,
                "pooling_mode_mean_tokens": True,
                "pooling_mode_max_tokens": True,
            }
            (directory / "1_Pooling/config.json").write_text(json.dumps(pooling))
            transformer_config = {"max_seq_length": MAX_LENGTH, "do_lower_case": True}
            (directory / "sentence_bert_config.json").write_text(json.dumps(transformer_config))
        model = SentenceTransformer(str(directory), device="cpu")
        encode = model.encode_query if name == "dense" else model.encode
        np.save(output_directory / f"{name}.npy", encode(TEXTS, normalize_embeddings=True))


def save_e5_vectors(output_directory):
    import numpy as np
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(E5, device="cpu")
    np.save(output_directory / "e5.npy", [model.encode(TEXTS, prompt=prompt) for prompt in ("query: ", "")])


if __name__ == "__main__":
    {"tiny": save_reference_encoders, "e5": save_e5_vectors}[sys.argv[1]](Path(sys.argv[2]))
