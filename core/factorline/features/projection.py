"""Center dense vectors and project them onto a few axes."""

from dataclasses import dataclass

from factorline.arrays import FloatArray


@dataclass(frozen=True)
class Projection:
    center: FloatArray
    """The mean of the training vectors. The part that all rows share distinguishes none of them."""
    axes: FloatArray | None = None
    """Input dimensions by output dimensions. None keeps the input dimensions."""

    def project_vectors(self, vectors: FloatArray) -> FloatArray:
        centered = vectors - self.center
        return centered if self.axes is None else centered @ self.axes
