"""Runs the examples of docs/gallery.md, and renders each file that they write.

It needs pdflatex, pdftoppm, LibreOffice, and the extras `typst` and `docx`.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import typst
from PIL import Image, ImageOps

DOCS = Path(__file__).resolve().parent.parent / "docs"
# CVPR's lengths and font. The examples' one citation is given a number.
PAPER = r"""\documentclass[twocolumn]{article}\usepackage{times,booktabs}\pagestyle{empty}
\setlength\textwidth{6.875in}\setlength\columnsep{0.3125in}\setlength\oddsidemargin{-0.2in}
\renewcommand\cite[1]{[1]}\begin{document}\input{%s}\end{document}"""
DOTS_PER_INCH = 200


def run(*command):
    subprocess.run(command, check=True, capture_output=True)


def from_latex(source):
    Path("paper.tex").write_text(PAPER % source.name)
    run("pdflatex", "-halt-on-error", "-jobname", source.stem, "paper.tex")


def from_typst(source):
    typst.compile(str(source), output=str(source.with_suffix(".pdf")))


def from_word(source):
    run("soffice", "--headless", "--convert-to", "pdf", source.name)


COMPILERS = {".tex": from_latex, ".typ": from_typst, ".docx": from_word}


def save_picture(name):
    run("pdftoppm", "-r", str(DOTS_PER_INCH), "-gray", "-png", "-singlefile", f"{name}.pdf", name)
    page = Image.open(f"{name}.png").convert("L")
    picture = ImageOps.expand(page.crop(ImageOps.invert(page).getbbox()), 20, "white")
    picture.quantize(16).save(DOCS / "gallery" / f"{name}.png", optimize=True)


def main():
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / "gallery.md").read_text(encoding="utf-8"), re.M | re.S)
    (DOCS / "gallery").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        exec("\n".join(examples), {})
        for source in sorted(Path().iterdir()):
            COMPILERS[source.suffix](source)
            save_picture(source.stem)
        os.chdir(DOCS)


if __name__ == "__main__":
    main()
