"""Everything that imports torch. It runs as a process of its own: see `factorline_training.coordination.client`."""
