"""Callbacks that profile a step inside a trainer. Each module needs its own library."""
