"""Which module and which operator is running."""
