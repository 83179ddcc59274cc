"""The parts of fit_estimates.py."""
