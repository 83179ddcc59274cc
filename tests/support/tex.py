"""Compiles LaTeX as a paper would."""

import functools
import re
import subprocess

from ..conftest import missing, program


def compile_in_paper(body, folder, packages=("booktabs",), options="twocolumn"):
    """Return the text of the PDF. Any error, overfull box, oversized float or missing character fails."""
    preamble = "".join(f"\\usepackage{{{name}}}" for name in packages)
    source = (
        f"\\documentclass[{options}]{{article}}{preamble}\n\\begin{{document}}\nText.\n\n{body}\n\\end{{document}}\n"
    )
    return compile_document(source, folder)


@functools.cache
def _has_file(name):
    return bool(subprocess.run([program("kpsewhich"), name], capture_output=True).stdout.strip())


def require_tex_files(*names):
    for name in names:
        if not _has_file(name):
            missing(f"TeX has no {name}")


def compile_document(source, folder):
    for command, extension in (("documentclass", "cls"), ("usepackage", "sty")):
        named = re.findall(rf"^[^%\n]*?\\{command}(?:\[.*?\])?{{(.*?)}}", source.replace("}\\", "}\n\\"), re.M)
        wanted = {f"{name.strip()}.{extension}" for names in named for name in names.split(",")}
        require_tex_files(*(name for name in sorted(wanted) if not (folder / name).exists()))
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
