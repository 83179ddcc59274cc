"""Makes the README's two pictures. It needs pdflatex, pdftoppm, Chromium and an idle CPU."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright
from torchvision.models import resnet50, swin_t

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


def picture_of_page(view, folder):
    """From the head down to the panel of a chosen module."""
    view.save(folder / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1360, "height": 1480})
        page.goto(f"{(folder / 'page.html').as_uri()}#size=time_ms&module=features.1.0.attn")
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=folder / "page.png")
    Image.open(folder / "page.png").convert("RGB").quantize(256, dither=0).save(IMAGES / "html.png", optimize=True)


def main():
    IMAGES.mkdir(exist_ok=True)
    image = torch.rand(1, 3, 224, 224)
    with tempfile.TemporaryDirectory() as folder:
        resnet = ModuleProfiler(iterations=30).profile(resnet50(), image)
        picture_of_table(resnet.view(title="ResNet-50"), Path(folder))
        swin = ModuleProfiler(iterations=30, kernels=True).profile(swin_t(), image)
        picture_of_page(swin.view(title="Swin-T"), Path(folder))


if __name__ == "__main__":
    main()
