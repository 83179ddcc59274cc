"""Limits for CI."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ..document.numbers import Quantity, format_amount
from ..errors import OptionError
from ..report.report import Report


def overruns(name: str, report: Report, options: Namespace) -> Iterator[str]:
    """One line for each budget that the report exceeds. A budget that cannot be checked is an error, not a pass."""
    root = report.data.root
    if options.max_latency is not None and report.latency is None:
        raise OptionError(f"--max-latency needs a timed run, and {name} has none.")
    budgets: list[tuple[str, Any, Any, Quantity]] = [
        ("--max-params", options.max_params, root["total_params"], Quantity.COUNT),
        ("--max-macs", options.max_macs, root["total_macs"], Quantity.COUNT),
        ("--max-peak-memory", options.max_peak_memory, report.memory.peak_bytes, Quantity.BYTES),
        ("--max-latency", options.max_latency, report.data.median_ms, Quantity.MILLISECONDS),
    ]
    for flag, limit, value, quantity in budgets:
        if limit is not None and value > limit:
            found, allowed = format_amount(quantity, value), format_amount(quantity, limit)
            found, allowed = (found, allowed) if found != allowed else (f"{value:,}", f"{limit:,}")
            yield f"{name} is over budget: {found} against {flag} {allowed}"
        elif limit is not None and flag == "--max-macs" and report.uncounted:
            raise OptionError(f"--max-macs cannot be checked for {name}: {report.uncounted[0].operator} is uncounted.")
