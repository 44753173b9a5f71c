"""Labelling from a label file alone, and learning from the first examples."""
