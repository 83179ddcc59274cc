"""From kernels to milliseconds, and from measurements to constants."""
