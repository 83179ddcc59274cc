"""A whole generation: its counts, its estimates, and the largest that fits."""
