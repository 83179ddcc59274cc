"""Whether reports can be compared, and what a document must say of their conditions."""

import warnings
from collections.abc import Callable, Mapping

from ...errors import ComparisonWarning, InputError
from ...records.data import ProfileData
from ...views import context
from ..report import Report


def check_reports(reports: Mapping[str, object]) -> None:
    for name, report in reports.items():
        if not isinstance(report, Report):
            raise InputError(f"{name!r} must be a Report, from profile() or load(), not {type(report).__name__}.")


def mismatches(reports: Mapping[str, ProfileData]) -> list[str]:
    """Why these reports may not be comparable."""
    found = []
    shapes = {
        str([[t["shape"] for t in a["tensors"]] for a in data.inputs if a["tensors"]]) for data in reports.values()
    }
    if len(shapes) > 1:
        found.append("Inputs differ: " + "; ".join(f"{n}: {context.input_text(d)}" for n, d in reports.items()) + ".")
    machines = {name: context.hardware_text(data) for name, data in reports.items() if data.latency is not None}
    if len(set(machines.values())) > 1:
        found.append("Hardware differs: " + "; ".join(f"{name}: {text}" for name, text in machines.items()) + ".")
    if len({data.environment["mode"] for data in reports.values()}) > 1:
        found.append("Modes differ: some were profiled in train mode and some in eval mode.")
    return found


def warn_of_mismatches(reports: Mapping[str, Report]) -> None:
    """The warnings point at the line that called `compare` or `diff`."""
    for problem in mismatches({name: report.data for name, report in reports.items()}):
        warnings.warn(problem, ComparisonWarning, stacklevel=3)


def shared_notes(reports: Mapping[str, ProfileData], *, timed: bool) -> list[str]:
    """The conditions of several reports, said once where they agree."""

    def agreed(
        label: str, describe: Callable[[ProfileData], str], of: Mapping[str, ProfileData] = reports
    ) -> list[str]:
        texts = {name: describe(data) for name, data in of.items()}
        if len(set(texts.values())) <= 1:
            return [f"{label} {text}." for text in list(texts.values())[:1]]
        return [f"{label} " + "; ".join(f"{text} ({name})" for name, text in texts.items()) + "."]

    problems = mismatches(reports)
    notes = [] if any(p.startswith("Inputs") for p in problems) else agreed("Input:", context.input_text)
    notes += [*agreed("Weights:", lambda data: data.environment["dtype"]), context.MACS_CONVENTION]
    if timed:
        measured = {name: data for name, data in reports.items() if data.latency is not None}
        if not any(problem.startswith("Hardware") for problem in problems):
            notes += agreed(
                "Median times on", lambda d: f"{context.hardware_text(d)}, {context.torch_text(d)}", measured
            )
        if noisy := [name for name, data in measured.items() if data.latency and data.latency.is_noisy]:
            notes.append(f"The timing is noisy for {', '.join(noisy)}.")
    return notes + caveats(reports)


def caveats(reports: Mapping[str, ProfileData]) -> list[str]:
    uncounted = [f"{name}: {text}" for name, data in reports.items() if (text := context.uncounted_text(data))]
    return mismatches(reports) + uncounted
