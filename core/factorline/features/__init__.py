"""Featurizers and the pipeline that turns records into sparse features, in training and in serving."""
