"""The results, their views, and their file format. Nothing here imports torch."""
