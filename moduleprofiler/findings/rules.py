"""Runs every rule."""

from collections.abc import Callable, Iterable

from ..records.data import ProfileData
from .finding import Finding

RULES: tuple[Callable[[ProfileData], Iterable[Finding]], ...] = ()


def findings_of(data: ProfileData) -> list[Finding]:
    """The largest stake first."""
    return sorted((finding for rule in RULES for finding in rule(data)), key=lambda finding: -finding.share)
