"""The training side of encoders: pooling of a group's features, and the layers of `factorline.encoders.layer`."""
