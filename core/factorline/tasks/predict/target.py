"""The column that is predicted."""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import stored_as
from factorline.schema.values import format_cell
from factorline.scoring.heads import ClassCalibration, ClassHead, NumberHead, OutputHead, ProbabilityHead

CALIBRATION_COMPONENT = "class-calibration"


@dataclass(frozen=True)
class Target:
    """A number, a binary value or one of K classes."""

    column: str
    binary_values: list[str] = stored_as("answers", default_factory=list)
    """For a binary target, the normalized values that mean no and yes; otherwise empty."""
    mean: float = stored_as("centre", default=0.0)
    scale: float = 1.0
    minimum: float = stored_as("lowest", default=0.0)
    maximum: float = stored_as("highest", default=1.0)
    signed: bool = False
    """Whether any usual spelling of yes and no is accepted too, and any number by its sign."""
    others_are_no: bool = False
    classes: list[str] = field(default_factory=list)
    """For a multi-class target, the class names in the order of the model's outputs; otherwise empty."""

    @property
    def is_binary(self) -> bool:
        return bool(self.binary_values)

    @property
    def is_numeric(self) -> bool:
        return not self.binary_values and not self.classes

    @cached_property
    def class_indices(self) -> dict[str, int]:
        """The index of each class by its normalized name."""
        return {normalize_class_name(name): index for index, name in enumerate(self.classes)}

    def find_class(self, cell: str) -> int | None:
        """Return the index of the class that `cell` names."""
        return self.class_indices.get(normalize_class_name(cell))

    def standardize_values(self, values: FloatArray) -> FloatArray:
        """Return `values` on the scale that the solvers use. Binary values and class indices are unchanged."""
        return (values - self.mean) / self.scale

    def create_head(self, calibration: ClassCalibration | None = None) -> OutputHead:
        """Return the head for this target. A multi-class target needs its `calibration`."""
        if self.classes:
            assert calibration is not None
            return ClassHead(self.classes, calibration)
        if self.is_binary:
            return ProbabilityHead()
        return NumberHead(self.mean, self.scale, self.minimum, self.maximum)

    def load_head(self, version: VersionDirectory) -> OutputHead:
        if not self.classes:
            return self.create_head()
        return self.create_head(version.read_component(CALIBRATION_COMPONENT, ClassCalibration))


def normalize_class_name(cell: str) -> str:
    """Letter case, white space, Unicode composition and the `.0` of an integer do not distinguish classes."""
    return " ".join(unicodedata.normalize("NFC", format_cell(cell)).casefold().split())
