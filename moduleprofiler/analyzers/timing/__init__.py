"""Clocks, and the timers that read them."""
