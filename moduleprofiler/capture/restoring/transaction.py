"""Undoing that finishes, whatever fails or interrupts it."""

from collections.abc import Callable, Iterable

Undo = Callable[[], object]
# A step that keeps being interrupted is raising by itself.
_MOST_TRIES = 20


def finish_all(steps: Iterable[tuple[str, Undo]], failures: dict[str, None]) -> None:
    """Run every step, each of which may be run twice. Those that fail are named in `failures`.

    A step that is interrupted starts again, and the interrupt is raised after the last one.
    """
    pending, tries = [*steps][::-1], 0
    interrupt: BaseException | None = None
    while pending:
        try:
            while pending:
                pending[-1][1]()
                pending.pop()
                tries = 0
        except BaseException as error:
            tries += 1
            interrupt = interrupt if isinstance(error, Exception) else error
            if pending and (isinstance(error, Exception) or tries >= _MOST_TRIES):
                cause = str(error).partition("\n")[0][:80] or type(error).__name__
                failures[f"{pending.pop()[0]} ({cause})"] = None
    if interrupt is not None:
        raise interrupt
