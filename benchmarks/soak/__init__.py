"""Keep one server busy for a long time, and fail on any error or on memory that keeps growing."""
