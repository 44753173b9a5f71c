"""Examples that stay on a GPU, which then builds each batch itself."""
