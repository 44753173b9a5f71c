"""The on-disk format of a version: its manifest, its components and their stored keys."""
