"""From operator records to the kernels that a device would run."""
