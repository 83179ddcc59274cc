"""Analyzers that say when a number is not what it seems."""
