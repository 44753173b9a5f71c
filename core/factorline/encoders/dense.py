"""The dense encoder, whose input is already one vector per row."""

from dataclasses import dataclass

from factorline.arrays import FloatArray, normalize_vectors
from factorline.encoders.base import Encoder
from factorline.features.projection import Projection


@dataclass(frozen=True)
class DenseEncoder(Projection, Encoder[FloatArray]):
    """A projection followed by L2 normalisation."""

    stored_kind = "dense"
    input_type = "dense"

    def encode(self, vectors: FloatArray) -> FloatArray:
        return normalize_vectors(self.project_vectors(vectors))
