"""What an exporter that was written against the first release reads from `document.explorer()`."""

import json
from dataclasses import replace

from bs4 import BeautifulSoup
from torch import randn

from moduleprofiler import ModuleProfiler
from moduleprofiler.document.document import Explorer
from moduleprofiler.exporters.html import HtmlExporter

from ..support.models import Net, count, mlp


def test_measures_by_title_and_operators_as_text():
    explorer = ModuleProfiler(iterations=1).profile(mlp(4, 8, 2), randn(3, 4)).document().explorer()
    assert explorer.measures == {"MACs": "macs", "Parameters": "params", "Time": "time_ms", "Memory": "allocated_bytes"}
    first = explorer.table.rows[0].values
    assert [first[explorer.measures[title]] for title in ("MACs", "Memory")] == [3 * 4 * 8, 3 * 8 * 4]
    assert explorer.operator_headings == ["Operator", "Inputs", "Calls", "MACs", "FLOPs"]
    operators = json.loads(json.dumps(explorer.operators))
    assert operators["0"] == [["aten::addmm", "8, 3×4, 4×8", "1", str(3 * 4 * 8), str(2 * 3 * 4 * 8 + 3 * 8)]]


def test_a_long_list_of_operators_is_cut():
    report = count(Net(lambda _, x: [x[:size].exp() for size in range(1, 33)]), randn(40))
    assert report.document().explorer().operators["__root__"][30:] == [["and 2 more", "", "", "", ""]]


def test_your_own_explorer_sizes_the_icicle():
    document = count(mlp(4, 8, 2), randn(4)).document()
    own = Explorer(document.explorer().table, {"Work": "macs"}, {}, [])
    page = BeautifulSoup(HtmlExporter().render(replace(document, explorer=lambda: own)), "html.parser")
    assert [button.text for button in page.select(".mp-measures button")] == ["Work"]
    assert [row["data-sizes"] for row in page.select(".mp-main tbody tr")] == ["32", "0", "16"]
