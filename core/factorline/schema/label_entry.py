"""What is known about a label apart from its examples."""

from dataclasses import dataclass, field

NULL_LABEL_ID = ""
"""The only label of a negative example. A model learns it like any other label, and never lists or returns it."""


@dataclass
class LabelEntry:
    """One label. The id is what examples and answers refer to; the name may change."""

    id: str
    name: str
    synonyms: tuple[str, ...] = ()
    description: str = ""
    notation: str = ""
    """Its code in a classification, such as 004.8."""
    hidden: bool = False
    """Examples may use it, but it is never suggested: a deprecated concept."""
    translations: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Its names in other languages than that of `name`, by primary language tag. The preferred one is first."""
    broader: tuple[str, ...] = ()
    """The ids of its parents. One that is not a label's id still groups its children."""
    related: tuple[str, ...] = ()

    def list_other_names(self) -> tuple[str, ...]:
        """Return the synonyms and the names in other languages."""
        if not self.translations:
            return tuple(self.synonyms)
        translated_names = (name for names in self.translations.values() for name in names if name != self.name)
        return tuple(dict.fromkeys((*self.synonyms, *translated_names)))
