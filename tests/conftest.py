import os
import shutil

import pytest
import torch

from .support.models import timed_vision_report


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


def program(*names):
    """The path of a program that some tests need. Without it they skip, except where no skip is allowed."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        missing = pytest.fail if os.environ.get("MODULEPROFILER_REQUIRE_PROGRAMS") else pytest.skip
        missing(f"{names[0]} is not installed")
    return path


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def resnet():
    return timed_vision_report("resnet18")
