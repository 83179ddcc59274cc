"""Time and memory on a device that is not at hand, as pure functions of records."""
