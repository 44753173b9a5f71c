"""Find the items whose vectors are closest to an item's, in the index and in the overlay."""

import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, FloatArray, IntArray, select_top_indices
from factorline.tasks.recommend.scorer import ItemScorer
from factorline.tasks.recommend.segment import ItemOverlay, get_cold_items, get_segment_content


def find_similar_items(
    scorer: ItemScorer, overlay: ItemOverlay, item: int, top: int, excluded: IntArray, allowed: IntArray | None
) -> tuple[IntArray, FloatArray]:
    """Return the `top` visible items with the highest cosines to `item`, other than `excluded`, and the cosines.

    `allowed` restricts the items, unless it is None. An item without an id vector and without a learned attribute has
    no similar items.
    """
    vector = scorer.get_item_vector(item, get_segment_content(overlay, item))
    if not vector.any():
        return EMPTY_INDICES, EMPTY_WEIGHTS
    added_count = overlay.size - overlay.indexed_count
    cosines = np.append(scorer.index.compute_dot_products(vector), np.zeros(added_count, dtype=np.float32))
    segment_items = get_cold_items(overlay)
    if segment_items:
        cosines[overlay.segment_indices] = segment_items.vectors @ vector
    cosines[overlay.hidden] = -np.inf
    cosines[excluded] = -np.inf
    cosines[item] = -np.inf
    best = select_top_indices(cosines, top) if allowed is None else allowed[select_top_indices(cosines[allowed], top)]
    return best, cosines[best]
