"""The implementations of `TrainableModel`, one for each kind of `ModelSpec`."""
