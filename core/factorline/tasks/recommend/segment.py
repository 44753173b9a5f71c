"""The recommender's segment of the catalogue overlay.

Added items, and edited items that nobody has chosen, are scored from their rows as cold items. An item that users have
chosen keeps its learned parameters, and only filters see its new row.
"""

from dataclasses import dataclass
from typing import Any

from factorline.retrieval.overlay import CatalogOverlay
from factorline.tasks.recommend.cold_items import ColdItems, ItemContent
from factorline.tasks.recommend.filters import EditedColumn


@dataclass(frozen=True)
class ItemSegment:
    cold_items: ColdItems | None
    """One row for each of the overlay's `segment_indices`. None if there are none."""
    edited_columns: dict[str, EditedColumn]


ItemOverlay = CatalogOverlay[dict[str, Any], ItemSegment]


def get_cold_items(overlay: ItemOverlay) -> ColdItems | None:
    return overlay.segment.cold_items if overlay.segment else None


def get_segment_content(overlay: ItemOverlay, item: int) -> ItemContent | None:
    """Return the content of `item` if the segment scores it, or None if the index does."""
    cold_items = get_cold_items(overlay)
    if not cold_items:
        return None
    row = overlay.find_segment_row(item)
    return None if row is None else cold_items.contents[row]
