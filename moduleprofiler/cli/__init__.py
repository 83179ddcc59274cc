"""The command line, and the model sources that it knows."""
