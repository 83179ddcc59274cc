"""Charts, read back from what matplotlib drew."""

from dataclasses import replace

import pytest
import torch
from matplotlib.figure import Figure
from torch import randn

from moduleprofiler import ModuleProfiler, OptionError, Report
from moduleprofiler.document.charts import RooflineChart, RooflinePoint
from moduleprofiler.exporters.figures import draw

from ..support.models import count, dense, mlp


def bars(figure):
    axes = figure.axes[-1]
    return {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}


def test_plotting_on_your_own_axes_leaves_the_others_alone():
    report, figure = count(mlp(4, 8, 2), randn(4)), Figure()
    left, right = (part.add_subplot() for part in figure.subfigures(1, 2))
    assert report.plot(ax=right) is figure
    assert (bars(figure), left.has_data()) == ({"0": 4 * 8, "2": 8 * 2}, False)
    assert right.get_title() == "Sequential: MACs by module"
    with pytest.raises(OptionError, match="one matplotlib Axes"):
        report.plot(ax=figure)


def test_collectives_are_charted_by_the_bytes_sent():
    data = count(dense(2, 2), randn(2)).data
    sent = {**data.operators[0], "operator": "c10d::allreduce_", "macs": 0, "flops": 0, "communicated_bytes": 640}
    report = Report(replace(data, operators=[*data.operators, sent]))
    assert (
        bars(report.plot("collectives")) == bars(report.view(table="collectives").plot()) == {"c10d::allreduce_": 640}
    )
    assert [chart.bars for chart in report.document(table="collectives").charts()] == [[("c10d::allreduce_", 640)]]


def test_the_peak_and_the_phases_of_a_training_step():
    model, x = mlp(4, 4, 4), randn(1, 4)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    report = ModuleProfiler(timing=False).profile_training(model, lambda: model(x).sum(), optimizer)
    parts = bars(report.plot("peak"))
    assert parts["Weights"] == parts["Optimizer state"] == 2 * (4 * 4 + 4) * 4
    assert sum(parts.values()) == report.memory.peak_bytes
    assert {"forward", "backward", "optimizer"} <= {text.get_text() for text in report.plot("memory").axes[0].texts}


def test_a_roof_bends_where_bandwidth_meets_the_peak():
    points = [RooflinePoint("product", "compute", 500, 8e13, 0.75), RooflinePoint("copy", "memory", 1e-6, 1e6, 0.25)]
    axes = draw(RooflineChart("Roofline", {"bfloat16": 1e14}, 2e12, points)).axes[0]
    assert axes.lines[0].get_xydata()[1].tolist() == [50, 1e14]
    assert [collection.get_offsets().tolist() for collection in axes.collections] == [[[500, 8e13]]]
    assert "25% of it is left of the chart" in axes.get_xlabel()
