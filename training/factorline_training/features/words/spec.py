"""The text CNN's shape and initial word vectors, as plain data for the fitting process."""

from dataclasses import dataclass

from factorline.arrays import FloatArray

# The sizes of appendix A.2.
MAX_WORD_COUNT = 100_000
WORD_DIMENSIONS = 50
FILTER_COUNT = 1000


@dataclass(frozen=True)
class CnnSpec:
    words: FloatArray
    """The initial vector of each word. Row 0 is the padding token's, and stays zero."""
    filters: int = FILTER_COUNT
    hidden: int = 512
    """Units of the ReLU layer, after which the output has a PReLU. With none, tanh leads to a linear output."""
    dropout: float = 0.1
