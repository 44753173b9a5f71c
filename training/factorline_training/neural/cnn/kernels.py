"""The Triton kernels behind `fused`. Filters are FILTERS x 3 x WIDTH. A window's index is its first token's."""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def compute_peaks(
    tokens: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    words: tl.tensor,
    filters: tl.tensor,
    peaks: tl.tensor,
    peak_positions: tl.tensor,
    FILTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program holds a block of filters and iterates over one text, a tile of windows at a time."""
    text = tl.program_id(0) // (FILTERS // BLOCK)
    block = tl.program_id(0) % (FILTERS // BLOCK) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.arange(0, WIDTH)[None, :]
    text_tokens = tokens + tl.load(starts + text)
    last = tl.load(lengths + text).to(tl.int32) - 3
    weights = filters + block[:, None] * (3 * WIDTH) + columns
    left = tl.load(weights)
    middle = tl.load(weights + WIDTH)
    right = tl.load(weights + 2 * WIDTH)
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    best_tile = tl.zeros((BLOCK,), tl.int32)
    for tile in range(0, last + 1, TILE):
        tile_offsets = tl.minimum(tl.arange(0, TILE), last - tile)  # Past the end, the last window again.
        first = text_tokens + tile + tile_offsets
        responses = tl.dot(left, tl.trans(tl.load(words + tl.load(first)[:, None] * WIDTH + columns)))
        responses = tl.dot(middle, tl.trans(tl.load(words + tl.load(first + 1)[:, None] * WIDTH + columns)), responses)
        responses = tl.dot(right, tl.trans(tl.load(words + tl.load(first + 2)[:, None] * WIDTH + columns)), responses)
        # With its position in the lowest bits of each response, the maximum is also the argmax.
        tagged_responses = (responses.to(tl.int32, bitcast=True) & -TILE) | tile_offsets[None, :]
        highest = tl.max(tagged_responses.to(tl.float32, bitcast=True), axis=1)
        best_tile = tl.where(highest > best, tile, best_tile)
        best = tl.where(highest > best, highest, best)
    bits = best.to(tl.int32, bitcast=True)
    tl.store(peaks + text * FILTERS + block, (bits & -TILE).to(tl.float32, bitcast=True))
    tl.store(peak_positions + text * FILTERS + block, best_tile + (bits & (TILE - 1)))


@triton.jit
def compute_filter_gradient(
    tokens: tl.tensor,
    starts: tl.tensor,
    peak_positions: tl.tensor,
    gradient: tl.tensor,
    words: tl.tensor,
    out: tl.tensor,
    text_count: tl.tensor,
    FILTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    TEXTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program sums, over a few texts, the word that each filter of a block matched at one offset of its window."""
    block = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offset = tl.program_id(2)
    columns = tl.arange(0, WIDTH)[None, :]
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for step in tl.range(TEXTS, num_stages=3):
        unclamped_text = tl.program_id(0) * TEXTS + step
        text = tl.minimum(unclamped_text, text_count - 1)
        word = tl.load(tokens + tl.load(starts + text) + tl.load(peak_positions + text * FILTERS + block) + offset)
        peak_gradient = tl.where(unclamped_text < text_count, tl.load(gradient + text * FILTERS + block), 0.0)
        total += peak_gradient[:, None] * tl.load(words + word[:, None] * WIDTH + columns).to(tl.float32)
    tl.atomic_add(out + (block[:, None] * 3 + offset) * WIDTH + columns, total, sem="relaxed")


@triton.jit
def compute_word_gradient(
    tokens: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    peak_positions: tl.tensor,
    gradient: tl.tensor,
    filters: tl.tensor,
    out: tl.tensor,
    FILTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program sums the gradients of all filters for a tile of one text's tokens, so each token is written once."""
    text = tl.program_id(0)
    columns = tl.arange(0, WIDTH)[None, :]
    text_tokens = tokens + tl.load(starts + text)
    length = tl.load(lengths + text).to(tl.int32)
    for tile in range(tl.program_id(1) * TILE, length, tl.num_programs(1) * TILE):
        positions = tile + tl.arange(0, TILE)
        total = tl.zeros((TILE, WIDTH), tl.float32)
        for first in range(0, FILTERS, BLOCK):
            block = first + tl.arange(0, BLOCK)
            peak_position = tl.load(peak_positions + text * FILTERS + block)
            peak_gradient = tl.load(gradient + text * FILTERS + block)
            for offset in tl.static_range(3):
                weights = tl.load(filters + (block[:, None] * 3 + offset) * WIDTH + columns)
                token_gradients = tl.where(
                    positions[:, None] == peak_position[None, :] + offset, peak_gradient[None, :], 0.0
                )
                total = tl.dot(token_gradients.to(weights.dtype), weights, total)
        word = tl.load(text_tokens + positions, mask=positions < length, other=0)
        tl.atomic_add(out + word[:, None] * WIDTH + columns, total, mask=word[:, None] > 0, sem="relaxed")
