"""The torch-free side of neural training: the client of the fitting process, its messages, and the fits it requests."""
