"""A model and its inputs, from a name, a folder or a file."""
