"""An estimate's operators under the device's roofs."""

from collections import Counter

from ...document.charts import RooflineChart, RooflinePoint
from ...estimates.outcome import Outcome
from ...estimates.run_time import BOUNDS
from ...estimates.timing.hardware import listed_precision, peak_flops
from ...estimates.work.operation import operation_of
from ...estimates.work.planning import target_of
from ...estimates.work.products import arithmetic_of
from ...records.data import ProfileData

_MOST_POINTS = 60
# A dtype with less of the MACs than this gets no roof.
_MINOR = 0.01


def _roofs(data: ProfileData, outcome: Outcome) -> dict[str, float]:
    device = outcome.device
    target = target_of(data, is_cpu=device.is_cpu, is_compiled=False)
    macs: Counter[str] = Counter()
    for record in data.operators:
        if record["macs"]:
            macs[listed_precision(device, arithmetic_of(operation_of(record), target))] += record["macs"]
    used = [name for name, amount in macs.most_common() if amount > _MINOR * macs.total()]
    return {name: peak_flops(device, name) for name in dict.fromkeys([*used, "float32"])}


def roofline_of(data: ProfileData, outcome: Outcome) -> RooflineChart:
    """A point for each operator at each size. It is named after the first module that runs it."""
    labels: dict[object, str] = {}
    sums: dict[object, list[float]] = {}
    for record, times in zip(data.operators, outcome.time.by_operator, strict=True):
        key = (record["operator"], record["input_shapes"], record["phase"])
        place = ".".join(record["module"].split(".")[-2:]) if record["module"] != data.root["module"] else data.name
        labels.setdefault(key, f"{record['operator'].rpartition('::')[2].strip('_')} in {place}")
        amounts = (record["flops"] or 0, record["read_bytes"] + record["written_bytes"], *times)
        sums[key] = [a + b for a, b in zip(sums.get(key, [0.0] * len(amounts)), amounts, strict=True)]
    roofs, bandwidth = _roofs(data, outcome), outcome.device.bandwidth_gbs * 1e9
    points = []
    for label, (flops, moved, *times) in zip(labels.values(), sums.values(), strict=True):
        if flops and moved and (ms := sum(times)):
            bound = BOUNDS[times.index(max(times))]
            points.append(RooflinePoint(label, bound, flops / moved, flops / ms * 1000, ms / outcome.time.latency_ms))
    points.sort(key=lambda point: -point.share)
    return RooflineChart(f"Estimated roofline on {outcome.device.name}", roofs, bandwidth, points[:_MOST_POINTS])
