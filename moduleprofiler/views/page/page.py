"""The page of one report."""

from ...document.page import Page
from ...records.data import ProfileData
from ..plots import memory_charts
from .head import run_of


def page_of(data: ProfileData) -> Page:
    return Page([run_of(data)], memory_charts(data))
