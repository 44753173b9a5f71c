"""Gradient-boosted oblivious trees, the second member of a table's default model."""
