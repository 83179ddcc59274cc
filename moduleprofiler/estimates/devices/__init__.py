"""What is known of a device: its figures, and the catalogue."""
