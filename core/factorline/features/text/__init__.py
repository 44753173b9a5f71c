"""Text features, computed by the same code in training and serving."""
