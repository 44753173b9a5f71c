"""Fit the featurizers and feature pipelines of `factorline.features`."""
