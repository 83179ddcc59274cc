"""The LaTeX table, compiled."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from ...document.document import Document
from ...errors import ExportError
from ..base import Exporter
from .exporter import LatexExporter

_MOST_SECONDS = 300


class PdfExporter(Exporter):
    name = "pdf"

    def __init__(self, longtable: bool = False, siunitx: bool = False, raw_caption: bool = False) -> None:
        self._latex = LatexExporter(longtable=longtable, siunitx=siunitx, raw_caption=raw_caption, standalone=True)
        # longtable learns its columns' widths on the first run.
        self._runs = 2 if longtable else 1

    def render(self, document: Document) -> bytes:
        program = shutil.which("pdflatex")
        if program is None:
            raise ExportError(
                "A PDF needs pdflatex, which is not on the PATH. Install TeX Live, MacTeX or MiKTeX, "
                "or compile to_latex(standalone=True) elsewhere."
            )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "table.tex").write_text(self._latex.render(document), encoding="utf-8")
            command = [program, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "table.tex"]
            for _ in range(self._runs):
                try:
                    run = subprocess.run(command, cwd=folder, capture_output=True, timeout=_MOST_SECONDS, check=False)
                except subprocess.TimeoutExpired:
                    raise ExportError(f"pdflatex did not finish in {_MOST_SECONDS} seconds.") from None
                if run.returncode:
                    lines = run.stdout.decode(errors="replace").splitlines()
                    problem = next((line.lstrip("! ") for line in lines if line.startswith("!")), "no message")
                    raise ExportError(f"pdflatex failed: {problem}")
            return Path(folder, "table.pdf").read_bytes()
