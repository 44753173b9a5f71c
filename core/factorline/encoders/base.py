"""The interface that every served encoder implements."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Literal, Protocol, Self, TypeVar

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.directory import VersionDirectory

InputT = TypeVar("InputT")
InputType = Literal["bag", "dense", "tokens", "text"]
"""What `Encoder.encode` takes: `SparseRows`, a matrix, token sequences, or strings."""


class SparseRows(Protocol):
    """Weighted features of each row in CSR layout. A `scipy.sparse.csr_array` satisfies it."""

    @property
    def data(self) -> FloatArray: ...

    @property
    def indices(self) -> IntArray: ...

    @property
    def indptr(self) -> IntArray: ...


class Encoder(ABC, Generic[InputT]):
    """Owns the trained parameters that turn one group of features into vectors.

    The default `save` and `load` store the fields of a dataclass. A subclass with other files overrides both.
    """

    stored_kind: ClassVar[str]
    """The component's kind in the manifest, by which `load_encoder` finds the class."""
    input_type: ClassVar[InputType]
    requires_worker_thread: ClassVar[bool] = False
    """Whether `encode` takes too long for an event loop."""

    @abstractmethod
    def encode(self, inputs: InputT, /) -> FloatArray:
        """Return a new array with one vector for each row of `inputs`."""

    def save(self, version: VersionDirectory, name: str) -> None:
        """Write the encoder into `version` as the component `name`."""
        version.write_component(name, self)

    @classmethod
    def load(cls, version: VersionDirectory, name: str) -> Self:
        """Read the component `name` of `version`."""
        return version.read_component(name, cls)
