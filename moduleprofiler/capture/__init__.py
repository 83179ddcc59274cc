"""The model as the profiler sees it: its tree, its tensors and the code that runs it."""
