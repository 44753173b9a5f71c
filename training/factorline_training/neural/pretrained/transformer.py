"""A pretrained transformer in torch, and its export into a version directory."""

import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.pretrained.chunking import TextChunker
from factorline.encoders.pretrained.encoder import ENCODER_COMPONENT, NETWORK_FILE, TOKENIZER_FILE, PretrainedConfig
from factorline.errors import InputError
from factorline_training.neural.export import export_onnx
from factorline_training.neural.pretrained.pooling import PoolingHead
from factorline_training.pretrained.config import EncoderConfig, read_encoder_config

_MAX_CHUNK_LENGTH = 256


class PretrainedTransformer(torch.nn.Module):
    """A Hugging Face model with its tokenizer and pooling, loaded from local safetensors files only."""

    def __init__(self, source_directory: Path) -> None:
        super().__init__()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        load_options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        try:
            config = transformers.AutoConfig.from_pretrained(source_directory, **load_options)
            config.attention_probs_dropout_prob = 0.0  # On a CPU it takes 40% of a step on long texts.
            self.body = transformers.AutoModel.from_pretrained(
                source_directory, config=config, use_safetensors=True, dtype=torch.float32, **load_options
            )
        except (OSError, ValueError) as error:
            raise InputError(f"The pretrained encoder cannot be loaded: {str(error).splitlines()[0]}") from None
        if getattr(config, "is_encoder_decoder", False):
            raise InputError(
                f"A {config.model_type} model is not a sentence encoder. Choose one such as BERT or MPNet."
            )
        self._tokenizer_path = source_directory / "tokenizer.json"
        encoder_config = read_encoder_config(source_directory)
        max_length = min(
            encoder_config.max_length or _MAX_CHUNK_LENGTH,
            _MAX_CHUNK_LENGTH,
            getattr(config, "max_position_embeddings", _MAX_CHUNK_LENGTH + 2) - 2,
        )
        self.chunker = TextChunker(self._tokenizer_path, max_length, encoder_config.prompt, encoder_config.lowercase)
        self.head: PoolingHead | None = None
        if _needs_pooling_head(encoder_config):
            skipped_token_count = 0 if encoder_config.include_prompt else self.chunker.prompt_prefix_length
            self.head = PoolingHead(source_directory, encoder_config, config.hidden_size, skipped_token_count)
        self.config = PretrainedConfig(
            dimensions=self.head.output_size if self.head else config.hidden_size,
            max_length=max_length,
            pools_first_token=self.head is not None or encoder_config.pooling_modes == ("cls",),
            prompt=encoder_config.prompt,
            lowercase=encoder_config.lowercase,
        )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return a vector for each token."""
        states = self.body(input_ids=tokens, attention_mask=mask).last_hidden_state
        return states if self.head is None else self.head(states, mask)

    def save_encoder(self, version: VersionDirectory) -> None:
        from factorline.encoders.pretrained.quantization import quantize_network  # Other trainings never load onnx.

        self.body.set_attn_implementation("eager")  # It exports to the fewest operations.
        inputs = {name: torch.ones(2, 5, dtype=torch.long) for name in ("tokens", "mask")}
        network = export_onnx(self, inputs, {name: {0: "chunks", 1: "length"} for name in inputs})
        (version.path / NETWORK_FILE).write_bytes(quantize_network(network))
        shutil.copyfile(self._tokenizer_path, version.path / TOKENIZER_FILE)
        version.write_component(ENCODER_COMPONENT, self.config)


def _needs_pooling_head(config: EncoderConfig) -> bool:
    """Serving does plain mean and first-token pooling itself."""
    return config.pooling_modes not in (("mean",), ("cls",)) or bool(
        config.layers or config.prompt or config.truncate_dim
    )
