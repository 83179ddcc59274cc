"""Leaves the model, its inputs and the process as they were."""
