"""Generate a tiny sentence encoder in Hugging Face's layout. It holds no third-party weights or vocabulary.

The words are invented and grouped into clusters. The embeddings of one cluster are close, so the encoder generalizes
to words that a training set lacks, as a pretrained one does. Run this in its own process: it imports torch.
"""

import random
import sys
from pathlib import Path

CLUSTER_COUNT = 48
WORDS_PER_CLUSTER = 12
HIDDEN_SIZE = 32
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
STOP_WORDS = ["the", "a", "with", "for", "and", "of"]


def generate_word_clusters():
    generator = random.Random(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = {}
    while len(words) < CLUSTER_COUNT * WORDS_PER_CLUSTER:
        words["".join(generator.choices(syllables, k=3))] = None
    return [list(words)[cluster::CLUSTER_COUNT] for cluster in range(CLUSTER_COUNT)]


WORD_CLUSTERS = generate_word_clusters()


def write_encoder(output_directory):
    import torch
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import BertConfig, BertModel

    tokens = SPECIAL_TOKENS + STOP_WORDS + [word for cluster in WORD_CLUSTERS for word in cluster]
    token_ids = {token: index for index, token in enumerate(tokens)}
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=HIDDEN_SIZE,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=HIDDEN_SIZE,
        max_position_embeddings=34,
        initializer_range=0.05,
    )
    torch.manual_seed(0)
    model = BertModel(config)
    with torch.no_grad():
        for cluster in WORD_CLUSTERS:
            rows = [token_ids[word] for word in cluster]
            model.embeddings.word_embeddings.weight[rows] += 0.5 * torch.randn(HIDDEN_SIZE)
        # All other tokens share one direction, so that they add little noise to a text's mean.
        model.embeddings.word_embeddings.weight[: len(SPECIAL_TOKENS + STOP_WORDS)] = torch.randn(HIDDEN_SIZE)
    model.save_pretrained(output_directory)

    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", token_ids["[SEP]"]), ("[CLS]", token_ids["[CLS]"]))
    # Published tokenizer files enable both, and serving must override them.
    tokenizer.enable_padding(length=16)
    tokenizer.enable_truncation(16)
    tokenizer.save(str(output_directory / "tokenizer.json"), pretty=False)


if __name__ == "__main__":
    write_encoder(Path(sys.argv[1]))
