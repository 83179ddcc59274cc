"""Collects the reports of several processes."""

from typing import Any

import torch.distributed as dist

from ..capture.processes import is_running
from ..errors import ProfilerError
from ..records.saving import from_plain
from ..report.comparing.comparability import check_reports
from ..report.comparing.comparison import Comparison
from ..report.report import Report


def gather(report: Report, group: Any = None) -> Comparison:
    """Compare the ranks' reports. Every rank of the group must call it, and every rank gets the comparison."""
    check_reports({"report": report})
    if not is_running():
        raise ProfilerError(
            "gather() needs a process group. Launch with torchrun, and call init_process_group() first."
        )
    plain: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(plain, report.to_dict(), group=group)
    reports = {f"rank {data['environment']['rank']}": Report(from_plain(data)) for data in plain}
    # Ranks share one job, so none is the best.
    comparison = Comparison(reports, {}, None, None)
    return comparison.view(caption=f"Cost of {report.name} on each of {len(reports)} ranks.", labels={"model": "Rank"})
