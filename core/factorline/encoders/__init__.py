"""The serving side of the encoders. Each turns one group of features into a vector, without torch."""
