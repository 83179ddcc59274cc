"""The passes that a model goes through, their order, and the assembly of what they find."""
