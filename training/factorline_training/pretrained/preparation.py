"""Choose a pretrained text encoder, fetch it, and write it into a version."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.disk import compute_checksum
from factorline.encoders.pretrained import ENGLISH_MODEL, MULTILINGUAL_MODEL
from factorline.encoders.pretrained.encoder import PretrainedEncoder
from factorline.errors import InputError
from factorline.settings import Settings
from factorline_training.coordination.client import TrainerClient
from factorline_training.coordination.fine_tuning import create_fine_tuning_spec, fine_tune_encoder
from factorline_training.coordination.messages import ConvertEncoder
from factorline_training.pretrained.config import FILE_PATTERNS, DenseConfig, EncoderConfig, read_encoder_config
from factorline_training.progress import ProgressReporter
from factorline_training.specs import FineTuningExamples

_MIN_ENGLISH_SHARE = 0.72
"""The minimum share of words that are single tokens of the English encoder. French and Spanish reach about 0.6."""
_EXPORT_VERSION = "2"
"""Part of the cache key of an exported encoder. Increment it when the export changes."""
_REQUIRED_FILES = ["config.json", "tokenizer.json", "model.safetensors"]


@dataclass(frozen=True)
class FineTuningDataset:
    """The training data for fine-tuning. It must contain no validation row."""

    texts: Sequence[str]
    targets: csr_array | FloatArray
    """Texts by candidates for the objective `softmax`; a number for each text for `squared` and `logistic`."""
    objective: str = "softmax"


def write_encoder(
    version: VersionDirectory,
    settings: Settings,
    texts: Sequence[str],
    progress: ProgressReporter,
    dataset: FineTuningDataset | None = None,
    trainer: TrainerClient | None = None,
) -> tuple[PretrainedEncoder, bool]:
    """Write the pretrained encoder into `version`. Return it as it will be served, and whether it was fine-tuned.

    Args:
        version: The draft.
        settings: Its `pretrained`, `fine_tune` and `device` apply.
        texts: Their language selects the default encoder.
        progress: Receives the stages and a notice of the choice.
        dataset: Without it, the encoder stays frozen.
        trainer: An idle client. Fine-tuning uses its checkpoint directory, its notices and its torchrun ranks.
    """
    if not find_spec("transformers"):
        raise InputError("The accurate preset needs transformers. In Factorline's folder: pip install '.[accurate]'")
    progress.report_stage(0.02, "Fetching the pretrained encoder")
    name = settings.pretrained or (ENGLISH_MODEL if is_english(texts) else MULTILINGUAL_MODEL)
    source = _fetch_model(name, [*_REQUIRED_FILES, *FILE_PATTERNS])
    encoder_config = read_encoder_config(source)
    is_fine_tuned = False
    if dataset and settings.fine_tune is not False and (settings.fine_tune or settings.device != "cpu"):
        with trainer.open_auxiliary_client() if trainer else TrainerClient() as client:
            is_fine_tuned = fine_tune_encoder(
                client,
                create_fine_tuning_spec(source, len(dataset.texts), dataset.objective, settings),
                FineTuningExamples(list(dataset.texts), dataset.targets),
                version,
                requires_gpu=settings.fine_tune is None,
                report_progress=progress.create_span(0.2, 0.5, "Fine-tuning the pretrained encoder"),
            )
    if not is_fine_tuned:
        PretrainedEncoder.copy_export(_get_cached_export(source, encoder_config, progress), version)
    prompt_note = f", with the prompt {encoder_config.prompt!r}" if encoder_config.prompt else ""
    progress.report_notice(f"Pretrained encoder: {name}, {'fine-tuned' if is_fine_tuned else 'frozen'}{prompt_note}.")
    return PretrainedEncoder.load(version), is_fine_tuned


def is_english(texts: Sequence[str]) -> bool:
    """Return whether enough words in a sample of `texts` are single tokens of the English encoder."""
    from tokenizers import Tokenizer

    tokenizer_file = _fetch_model(ENGLISH_MODEL, ["tokenizer.json"]) / "tokenizer.json"
    vocabulary = Tokenizer.from_file(str(tokenizer_file)).get_vocab()
    sample = " ".join(text[:1000] for text in texts[:: 1 + len(texts) // 1000])
    in_vocabulary = [word in vocabulary for word in re.findall(r"[^\W\d_]{2,}", sample.lower())]
    return not in_vocabulary or bool(np.mean(in_vocabulary) >= _MIN_ENGLISH_SHARE)


def _fetch_model(name: str, file_patterns: list[str]) -> Path:
    """Return the directory of the model `name`. Only `file_patterns` are downloaded, so never code or a pickle."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    directory = Path(name).expanduser()
    if not directory.is_dir():
        disable_progress_bars()
        try:
            directory = Path(snapshot_download(name, allow_patterns=file_patterns))
        except (OSError, ValueError) as error:
            raise InputError(
                f"The encoder {name!r} is not a folder and cannot be fetched from Hugging Face: "
                f"{str(error).strip().splitlines()[0]} Name another with --pretrained, or choose --preset fast."
            ) from None
    for file in sorted(set(_REQUIRED_FILES).intersection(file_patterns)):
        if not (directory / file).is_file():
            raise InputError(f"The encoder {name!r} has no {file}. Factorline reads safetensors, never a pickle.")
    return directory


def _get_cached_export(source: Path, config: EncoderConfig, progress: ProgressReporter) -> Path:
    """Return the directory of the ONNX export of `source`. It is cached, as it takes longer than most trainings."""
    from huggingface_hub import cached_assets_path

    dense_files = [layer.weights_file for layer in config.layers if isinstance(layer, DenseConfig)]
    digests = [compute_checksum(source / file) for file in (*_REQUIRED_FILES, *dense_files)]
    cache_directory = cached_assets_path("factorline", subfolder="encoders")
    cache_key = hashlib.sha256(" ".join((_EXPORT_VERSION, repr(config), *digests)).encode()).hexdigest()
    export_directory = cache_directory / cache_key
    if not export_directory.is_dir():
        progress.report_stage(0.03, "Converting the pretrained encoder, once for this machine")
        with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory, TrainerClient() as client:
            draft = VersionDirectory(Path(temporary_directory) / "encoder")
            draft.path.mkdir()
            client.run_request(ConvertEncoder(source, draft))
            with suppress(OSError):  # A concurrent training has created the directory.
                draft.path.rename(export_directory)
    return export_directory
