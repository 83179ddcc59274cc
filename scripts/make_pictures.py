"""Makes the README's pictures of the LaTeX table and the HTML page. It needs pdflatex, pdftoppm and Chromium."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright
from torchvision.models import resnet50

from moduleprofiler import ModuleProfiler

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def picture_of_table(view, folder):
    paper = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\pagestyle{empty}\begin{document}"
    (folder / "paper.tex").write_text(f"{paper}\n{view.to_latex()}\\end{{document}}\n")
    for command in (
        ["pdflatex", "-halt-on-error", "paper.tex"],
        ["pdftoppm", "-r", "250", "-png", "-singlefile", "paper.pdf", "page"],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    page = Image.open(folder / "page.png").convert("L")
    ImageOps.expand(page.crop(ImageOps.invert(page).getbbox()), 30, "white").save(IMAGES / "latex.png", optimize=True)


def picture_of_page(view):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1240, "height": 800})
        page.set_content(view.to_html())
        page.screenshot(path=IMAGES / "html.png", full_page=True)


def main():
    IMAGES.mkdir(exist_ok=True)
    view = ModuleProfiler(iterations=30).profile(resnet50(), torch.rand(1, 3, 224, 224)).view(title="ResNet-50")
    with tempfile.TemporaryDirectory() as folder:
        picture_of_table(view, Path(folder))
    picture_of_page(view)


if __name__ == "__main__":
    main()
