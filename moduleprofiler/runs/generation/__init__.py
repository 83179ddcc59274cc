"""Sizes a whole generation from its prefill and a few of its decode steps."""
