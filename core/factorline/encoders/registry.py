"""Find an encoder's class by the kind that a manifest records."""

from functools import cache
from typing import Any, TypeVar

from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.base import Encoder
from factorline.encoders.cnn import CnnEncoder
from factorline.encoders.dense import DenseEncoder
from factorline.encoders.embedding_bag import QuantizedEmbedding
from factorline.encoders.pretrained.encoder import PretrainedEncoder
from factorline.encoders.pretrained.text_embedding import TextEmbedding
from factorline.errors import VersionError

ENTRY_POINT_GROUP = "factorline.encoders"

EncoderClassT = TypeVar("EncoderClassT", bound=type[Encoder[Any]])

_encoder_classes: dict[str, type[Encoder[Any]]] = {
    cls.stored_kind: cls for cls in (QuantizedEmbedding, DenseEncoder, CnnEncoder, PretrainedEncoder, TextEmbedding)
}


def register_encoder(cls: EncoderClassT) -> EncoderClassT:
    """Class decorator that makes components of the kind `cls.stored_kind` loadable."""
    registered_class = _encoder_classes.setdefault(cls.stored_kind, cls)
    if registered_class is not cls:
        raise ValueError(f"The encoder kind {cls.stored_kind!r} already belongs to {registered_class.__qualname__}.")
    return cls


@cache
def load_plugins() -> None:
    """Import the modules that installed packages list under `ENTRY_POINT_GROUP`. They register their encoders."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()


def list_encoder_kinds() -> list[str]:
    """Return the sorted kinds of the built-in encoders and of all installed plug-ins."""
    load_plugins()
    return sorted(_encoder_classes)


def get_encoder_class(kind: str) -> type[Encoder[Any]] | None:
    """Return the class registered for `kind`, or None. A built-in kind imports no plug-in."""
    if kind not in _encoder_classes:
        load_plugins()
    return _encoder_classes.get(kind)


def load_encoder(version: VersionDirectory, name: str) -> Encoder[Any]:
    """Load the component `name` of `version` with the class that is registered for its kind."""
    kind = version.get_component_kind(name)
    encoder_class = get_encoder_class(kind)
    if encoder_class is None:
        raise VersionError(
            f"The version folder {version.path.name} has an encoder of the kind {kind!r}, which is not installed. "
            "Install the package that provides it, or upgrade Factorline."
        )
    return encoder_class.load(version, name)
