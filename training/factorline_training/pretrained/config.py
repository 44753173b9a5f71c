"""Read the modules and prompts that sentence-transformers saves beside a transformer, without importing torch."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factorline.errors import InputError

FILE_PATTERNS = [
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
    "[0-9]*_*/config.json",
    "[0-9]*_Dense/model.safetensors",
]

_LEGACY_POOLING_KEYS = {  # In the order of concatenation.
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_REQUIRED_TRANSFORMER_VALUES = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "processing_kwargs": {},
}
_E5_NAME = re.compile(r"(?:.*--)?(?:multilingual-)?e5-(?:small|base|large)(?:-v2|-unsupervised)?")
_E5_PROMPT = "query: "


@dataclass(frozen=True)
class DenseConfig:
    weights_file: str
    """Relative to the encoder's directory."""
    activation: str
    """A class of `torch.nn`."""
    use_residual: bool


@dataclass(frozen=True)
class NormalizeConfig:
    """L2 normalisation before another layer."""


@dataclass(frozen=True)
class EncoderConfig:
    pooling_modes: tuple[str, ...]
    layers: tuple[DenseConfig | NormalizeConfig, ...]
    """Applied to the pooled vector, in order."""
    prompt: str
    include_prompt: bool
    """Whether the prompt's tokens are pooled."""
    max_length: int | None
    lowercase: bool
    truncate_dim: int | None


def read_encoder_config(directory: Path) -> EncoderConfig:
    """A plain transformer gets mean pooling. Raises InputError for a model whose vectors cannot be reproduced."""
    try:
        return _parse_config(directory)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"The pretrained encoder's configuration files are malformed: {error!r}.") from None


def _parse_config(directory: Path) -> EncoderConfig:
    model_config = _read_json(directory / "config_sentence_transformers.json")
    transformer_config = _read_json(directory / "sentence_bert_config.json")
    tokenizer_config = _read_json(directory / "tokenizer_config.json")
    _require_values(model_config, {"model_type": "SentenceTransformer"})
    _require_values(transformer_config, _REQUIRED_TRANSFORMER_VALUES)

    modules = _read_json(directory / "modules.json")
    layers = []
    if modules:
        class_names = [_get_class_name(module) for module in modules]
        if class_names[:2] != ["Transformer", "Pooling"]:
            raise _create_unsupported_error(f"the modules {', '.join(class_names)}")
        pooling_config = _read_module_config(directory, modules[1])
        layers = [_read_layer(directory, module) for module in modules[2:] if _get_class_name(module) != "Dropout"]
    else:
        pooling_config = _read_json(directory / "1_Pooling" / "config.json")
    while layers and isinstance(layers[-1], NormalizeConfig):  # Every text's vector is normalised in the end.
        layers.pop()

    return EncoderConfig(
        pooling_modes=_get_pooling_modes(pooling_config),
        layers=tuple(layers),
        prompt=_choose_prompt(directory, model_config),
        include_prompt=pooling_config.get("include_prompt", True),
        max_length=transformer_config.get("max_seq_length") or tokenizer_config.get("model_max_length"),
        lowercase=bool(transformer_config.get("do_lower_case")),
        truncate_dim=model_config.get("truncate_dim"),
    )


def _get_class_name(module: dict[str, Any]) -> str:
    """The library's own classes have moved between its packages. Any other keeps its full name."""
    full_name: str = module["type"]
    return full_name.rpartition(".")[2] if full_name.startswith("sentence_transformers.") else full_name


def _get_pooling_modes(pooling_config: dict[str, Any]) -> tuple[str, ...]:
    legacy_modes = [mode for key, mode in _LEGACY_POOLING_KEYS.items() if pooling_config.get(key)]
    modes = pooling_config.get("pooling_mode") or legacy_modes or "mean"
    if isinstance(modes, str):
        modes = [modes]
    for mode in modes:
        if mode not in _LEGACY_POOLING_KEYS.values():
            raise _create_unsupported_error(f"pooling_mode {mode!r}")
    return tuple(modes)


def _read_layer(directory: Path, module: dict[str, Any]) -> DenseConfig | NormalizeConfig:
    class_name = _get_class_name(module)
    if class_name not in ("Dense", "Normalize"):
        raise _create_unsupported_error(f"the module {class_name}")
    config = _read_module_config(directory, module, required=class_name == "Dense")
    _require_values(config, {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"})
    if class_name == "Normalize":
        return NormalizeConfig()
    activation_path = config.get("activation_function", "torch.nn.Tanh")
    activation = activation_path.rpartition(".")[2]
    if not activation_path.startswith("torch.nn.") or activation not in _ACTIVATIONS:
        raise _create_unsupported_error(f"the activation_function {activation_path!r}")
    weights_file = f"{module['path']}/model.safetensors"
    if not (directory / weights_file).is_file():
        raise InputError(f"The pretrained encoder has no {weights_file}. Factorline reads safetensors, never a pickle.")
    return DenseConfig(weights_file, activation, config.get("use_residual", False))


def _read_module_config(directory: Path, module: dict[str, Any], required: bool = True) -> Any:
    if not re.fullmatch(r"[\w-]*", module["path"]):
        raise _create_unsupported_error(f"the module path {module['path']!r}")
    path = directory / module["path"] / "config.json"
    if required and not path.is_file():
        raise InputError(f"The pretrained encoder has no {module['path']}/config.json, which its modules.json lists.")
    return _read_json(path)


def _choose_prompt(directory: Path, model_config: dict[str, Any]) -> str:
    """One prompt serves all texts. A model with a prompt for documents was never trained on a text without one."""
    prompts = model_config.get("prompts") or {}
    default_name = model_config.get("default_prompt_name")
    if default_name:
        return prompts[default_name] or ""
    document_prompt = prompts.get("document") or prompts.get("passage") or prompts.get("corpus")
    if document_prompt:
        return prompts.get("query") or document_prompt
    # The published E5 models state their prompt only in the model card.
    model_directory = directory.resolve()
    if model_directory.parent.name == "snapshots":  # Hugging Face's cache: models--OWNER--NAME/snapshots/REVISION
        model_directory = model_directory.parent.parent
    return _E5_PROMPT if _E5_NAME.fullmatch(model_directory.name) else ""


def _require_values(config: dict[str, Any], expected_values: dict[str, Any]) -> None:
    for key, expected_value in expected_values.items():
        if config.get(key) not in (None, expected_value):
            raise _create_unsupported_error(f"{key} {config[key]!r}")


def _create_unsupported_error(feature: str) -> InputError:
    return InputError(
        f"The pretrained encoder has {feature}, which Factorline does not support. It runs a Transformer module and "
        "a Pooling module, followed by any Dense and Normalize modules. Name another encoder with --pretrained."
    )


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
