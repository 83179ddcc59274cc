"""The rules, one to a file. Each takes the facts of a report, and gives a finding or None."""

from collections.abc import Callable

from ...records.data import ProfileData
from ..facts import Facts
from ..finding import Finding
from . import (
    all_logits,
    copies,
    float64,
    growing_cat,
    host_sync,
    launch_bound,
    memory_peak,
    unaligned,
    unfused_attention,
    unused_parameters,
)

_RULES: tuple[Callable[[Facts], Finding | None], ...] = (
    unfused_attention.find,
    host_sync.find,
    float64.find,
    growing_cat.find_in_loops,
    growing_cat.find_across_calls,
    unused_parameters.find,
    all_logits.find,
    launch_bound.find,
    unaligned.find,
    copies.find_weight_casts,
    copies.find_casts,
    copies.find_layout_copies,
    memory_peak.find,
)
# Where one of these lies at the peak, it is the cause and has the better cure.
_EXPLAIN_THE_PEAK = ("unfused-attention", "all-logits")


def findings_of(data: ProfileData) -> list[Finding]:
    """The largest stake first."""
    facts = Facts(data)
    findings = [finding for rule in _RULES if (finding := rule(facts)) is not None]
    causes = {module for finding in findings if finding.code in _EXPLAIN_THE_PEAK for module in finding.modules}
    kept = (f for f in findings if f.code != "memory-peak" or causes.isdisjoint(facts.ancestors(f.modules[0])))
    return sorted(kept, key=lambda finding: -finding.share)
