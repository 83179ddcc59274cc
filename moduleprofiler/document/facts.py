"""A few named values, as a notebook shows them."""

import html
from collections.abc import Iterable

from .text import printable


def facts_html(title: str, facts: Iterable[tuple[str, str]]) -> str:
    def cell(tag: str, side: str, text: str) -> str:
        return f'<{tag} style="text-align: {side}">{html.escape(printable(text))}</{tag}>'

    rows = "".join(f"<tr>{cell('th', 'left', name)}{cell('td', 'right', value)}</tr>" for name, value in facts)
    return f"<table>{cell('caption', 'left', title)}{rows}</table>"
