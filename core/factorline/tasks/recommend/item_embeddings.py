"""The `accurate` preset's score term: the cosine between an item's text embedding and those of the history."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.pretrained.text_embedding import TEXT_EMBEDDING_COMPONENT, TextEmbedding
from factorline.features.attributes import MAX_TEXT_CHARACTERS
from factorline.schema.numbers import is_missing
from factorline.schema.record import Column

ITEM_EMBEDDINGS_COMPONENT = "item-embeddings"


@dataclass(frozen=True)
class ItemEmbeddings:
    encoder: TextEmbedding
    """Projects onto the principal axes of the catalogue's texts, which makes a request cheaper."""
    vectors: FloatArray
    """The encoder's unit vector for each item, or zeros if the item has no text."""
    known_weight: float = 0.0
    """The term's weight for items that have interactions."""
    cold_weight: float = 0.0

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        values = version.read_values(ITEM_EMBEDDINGS_COMPONENT)
        encoder = TextEmbedding.load(version, TEXT_EMBEDDING_COMPONENT)
        return cls(encoder, values["vectors"], values["known_weight"], values["cold_weight"])

    def save(self, version: VersionDirectory) -> None:
        self.encoder.save(version, TEXT_EMBEDDING_COMPONENT)
        values = {"vectors": self.vectors, "known_weight": self.known_weight, "cold_weight": self.cold_weight}
        version.write_values(ITEM_EMBEDDINGS_COMPONENT, values)


def join_item_text(columns: Mapping[str, Column], row: Mapping[str, Any]) -> str:
    """Return the text cells of `row`, one per line. `row` has the item table's own column names."""
    cells = (row.get(name) for name, column in columns.items() if column.type == "text")
    return "\n".join(str(cell).strip()[:MAX_TEXT_CHARACTERS] for cell in cells if not is_missing(cell))
