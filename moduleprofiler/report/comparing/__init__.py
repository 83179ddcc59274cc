"""Results made of several reports."""
