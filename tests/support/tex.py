"""Compiles LaTeX as a paper would."""

import re
import subprocess

from ..conftest import program


def compile_in_paper(body, folder, packages=("booktabs",), options="twocolumn"):
    """Return the text of the PDF. Any error, overfull box, oversized float or missing character fails."""
    preamble = "".join(f"\\usepackage{{{name}}}" for name in packages)
    source = (
        f"\\documentclass[{options}]{{article}}{preamble}\n\\begin{{document}}\nText.\n\n{body}\n\\end{{document}}\n"
    )
    return compile_document(source, folder)


def compile_document(source, folder):
    (folder / "paper.tex").write_text(source, encoding="ascii")
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    log = (folder / "paper.log").read_text(errors="replace")
    assert run.returncode == 0, log[-1500:]
    complaints = re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
    assert not complaints, complaints
    text = subprocess.run(
        [program("pdftotext"), "-layout", "paper.pdf", "-"], cwd=folder, capture_output=True, check=True
    )
    return text.stdout.decode()
