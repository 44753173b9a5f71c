"""Rank the candidates of a catalogue: the vector index, the overlay of live edits, and the ranking pipeline."""
