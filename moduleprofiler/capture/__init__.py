"""Running a model under observation, and leaving it as it was."""
