"""Groups units into stages, as papers do: by the size of the output."""

import bisect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from ...document.table import Stack
from ...records.data import ProfileData
from ...records.shapes import format_shape
from ..modules.outline import Outline
from .blocks import BRANCH, GATE, with_branches
from .layers import Kind, Layers, elements
from .units import Unit, units_of

# At most this many layers before a block count as its stage's downsampling.
_MOST_LEADING = 3
_LONGEST_PERIOD = 4
_HEAD = "Head"


@dataclass(frozen=True)
class Stage:
    name: str
    output: str
    stacks: tuple[Stack, ...]
    # Those that its lines use, and that a note must explain.
    notations: frozenset[str] = frozenset()
    # The modules whose own parameters and work it holds.
    modules: tuple[int, ...] = ()


def _is_head(unit: Unit) -> bool:
    return elements(unit.size) == 1


def _by_size(layers: Sequence[Unit]) -> list[list[Unit]]:
    """A head is one stage, from its global pool on."""
    return [list(run) for _, run in groupby(layers, lambda unit: () if _is_head(unit) else unit.size)]


def _grouped(units: Sequence[Unit]) -> list[list[Unit]]:
    groups: list[list[Unit]] = []
    waiting: list[Unit] = []
    for unit in units:
        if unit.layer is not None:
            waiting.append(unit)
            continue
        if not groups:  # The stem keeps its own row, but for a pool that starts the first stage.
            starts = len(waiting) > 1 and waiting[-1].layer is not None and waiting[-1].layer.kind is Kind.POOL
            leading = waiting[-1:] if starts and waiting[-1].size == unit.size else []
        else:
            leading = waiting if len(waiting) <= _MOST_LEADING else _by_size(waiting)[-1]
            # An embedding starts another tower, and what precedes it ends the last.
            kinds = [other.layer and other.layer.kind for other in leading]
            leading = leading[kinds.index(Kind.EMBEDDING) :] if Kind.EMBEDDING in kinds else leading
        earlier = waiting[: len(waiting) - len(leading)]
        is_stem = not groups and (len(earlier) <= _MOST_LEADING or all(len(layer.size) < 2 for layer in earlier))
        groups += [earlier] if earlier and is_stem else _by_size(earlier)
        last = groups[-1][-1] if groups and not waiting else None
        # A block that joins its input to its output, as in a dense block, changes the channels within a stage.
        if last is not None and last.size == unit.size and (last.output == unit.output or last.lines == unit.lines):
            groups[-1].append(unit)
        else:
            groups.append([*leading, unit])
        waiting = []
    is_one_head = groups and len(waiting) <= _MOST_LEADING + 1
    return groups + ([waiting] if waiting and is_one_head else _by_size(waiting))


def _with_pools_joined(groups: Sequence[list[Unit]]) -> list[list[Unit]]:
    """Pooling alone is no stage. It leads the next one, or else ends the last."""
    joined: list[list[Unit]] = []
    pools: list[Unit] = []
    for group in groups:
        if all(unit.layer is not None and unit.layer.kind is Kind.POOL for unit in group):
            pools += group
        else:
            joined.append(pools + group)
            pools = []
    return [*joined[:-1], joined[-1] + pools] if joined else [pools]


def _split_by_owner(group: list[Unit], outline: Outline) -> Iterator[list[Unit]]:
    """An encoder and a decoder of equal sizes are two stages, though their blocks follow each other."""
    start, blocks = 0, [(position, unit) for position, unit in enumerate(group) if unit.layer is None]
    are_alike = len({unit.lines for _, unit in blocks}) == 1
    for (_, before), (position, after) in pairwise(blocks):
        paths = [re.sub(r"\d+", "", outline.modules[unit.module]["parent"] or "") for unit in (before, after)]
        if not are_alike and paths[0].partition(".")[0] != paths[1].partition(".")[0]:
            yield group[start:position]
            start = position
    yield group[start:]


def _stacks(units: Sequence[Unit]) -> Iterator[Stack]:
    """Like units fold, and so do like runs of a few, such as two kinds of block that take turns."""
    marked = with_branches([unit.layer for unit in units if unit.layer])
    units = [replace(unit, lines=(next(marked).full_text,)) if unit.layer else unit for unit in units]
    start = 0
    while start < len(units):
        period, repeats = 1, 1
        for length in range(1, _LONGEST_PERIOD + 1):
            end = start + length
            while end < len(units) and units[end].lines == units[end - length].lines:
                end += 1
            if (count := (end - start) // length) > 1 and length * count > period * repeats:
                period, repeats = length, count
        run = units[start : start + period * repeats]
        lines = tuple(line for unit in run[:period] for line in unit.lines)
        times = sum(unit.repeats for unit in run) if period == 1 else repeats
        yield Stack(lines, times, is_bracketed=times > 1 or run[0].layer is None)
        start += len(run)


def _owner_names(groups: Sequence[Sequence[Unit]], outline: Outline) -> list[str] | None:
    """Such as Encoder and Decoder: where the paths of the stages' blocks part, if each has a word of its own."""
    paths = [outline.modules[group[-1].module]["module"].split(".") for group in groups]
    words = next((list(parts) for parts in zip(*paths, strict=False) if len(set(parts)) > 1), [])
    is_named = len(set(words)) == len(groups) > 1 and not any(re.search(r"\d", word) for word in words)
    return [word.replace("_", " ").capitalize() for word in words] if is_named else None


def _names(groups: Sequence[Sequence[Unit]], outline: Outline) -> list[str]:
    names = [""] * len(groups)
    has_blocks = [group[-1].layer is None for group in groups]
    if len(groups) > 1 and not has_blocks[-1] and (any(has_blocks) or _is_head(groups[-1][-1])):
        names[-1] = _HEAD
    if any(has_blocks) and not has_blocks[0]:
        embeds = any(unit.layer is not None and unit.layer.kind is Kind.EMBEDDING for unit in groups[0])
        names[0] = "Embedding" if embeds else "Stem"
    rest = [position for position, name in enumerate(names) if not name]
    numbered = [f"Stage {number}" for number in range(1, len(rest) + 1)]
    if len(rest) == 1:
        numbered = ["Blocks" if has_blocks[rest[0]] else "Layers"]
    elif owners := _owner_names([groups[position] for position in rest if has_blocks[position]], outline):
        named: list[str] = []
        for position in rest:
            named.append(owners.pop(0) if has_blocks[position] else f"{named[-1]} head" if named else "Layers")
        numbered = named if len(set(named)) == len(named) else numbered
    for position, name in zip(rest, numbered, strict=True):
        names[position] = name
    return names


def _output_text(group: Sequence[Unit], name: str, has_tokens: bool) -> str:
    # A table of positions, or a condition such as the time step, runs beside a stem and is not its output.
    unit = next((unit for unit in reversed(group) if unit.size and name != _HEAD), group[-1])
    if not unit.size:
        return format_shape(unit.output[-1:]) if unit.output else ""
    if name == _HEAD and elements(unit.size) == 1 and unit.layer is not None and unit.layer.is_channels_first:
        return format_shape(unit.output[1:2])
    is_sequence = len(unit.size) == 1 and has_tokens and not (unit.layer and unit.layer.is_channels_first)
    return format_shape(unit.size) + f" token{'s' * (unit.size != (1,))}" * is_sequence


def _notations(group: Sequence[Unit], found: Layers) -> frozenset[str]:
    layers = (layer for unit in group for layer in ([unit.layer] if unit.layer else found.under(unit.module)))
    lines = [line for unit in group for line in unit.lines]
    marks = ["gate" * (GATE in lines), "branch" * any(line.startswith(BRANCH) for line in lines)]
    return frozenset([*(layer.notation for layer in layers), *marks])


def _members(groups: Sequence[Sequence[Unit]], found: Layers) -> list[list[int]]:
    """Each module is in one stage: that of its block, or of the last unit that ran before it."""
    outline = found.outline
    homes: dict[int, int] = {}
    for position, group in enumerate(groups):
        for unit in (unit for unit in group if not (unit.layer and unit.layer.is_function)):
            is_whole = unit.layer is None or unit.layer.kind is not Kind.OTHER
            for index in outline.descendants([unit.module]) if is_whole else [unit.module]:
                homes.setdefault(index, position)
    # By their number of parameters: the first stage to use weights that another module is counted for.
    tied: dict[int, int] = {}
    for index, position in homes.items():
        if not outline.sums("params")[index]:
            tied.setdefault(outline.modules[index]["total_params"], position)
    starts = [group[0].order for group in groups]
    members: list[list[int]] = [[] for _ in groups]
    for index in range(len(outline.modules)):
        if index not in homes:
            when, row = found.when(index), outline.modules[index]
            if not row["calls"] and row["params"] and row["params"] in tied:  # such as a shared embedding
                homes[index] = tied[row["params"]]
            else:  # One that ran nothing itself goes with the module defined before it.
                homes[index] = homes.get(index - 1, 0) if when is None else max(bisect.bisect(starts, when) - 1, 0)
        members[homes[index]].append(index)
    return members


def _unused(data: ProfileData, outline: Outline, units: Sequence[Unit]) -> set[int]:
    """Modules outside any block or layer that never ran and whose weights nothing read, such as an auxiliary head."""
    unread = {parameter["module"] for parameter in data.unread_parameters or ()}
    idle = {index for index, row in enumerate(outline.modules) if row["module"] in unread and not row["calls"]}
    wholes = [unit.module for unit in units if unit.layer is None or not unit.layer.is_function] if idle else []
    return idle - set(outline.descendants(wholes))


def stages_of(data: ProfileData, outline: Outline) -> list[Stage]:
    found = Layers(data, outline)
    units = [unit for unit in units_of(found) if unit.lines]
    if not units:
        return [Stage("Layers", "", (Stack((data.root["type"],)),), modules=tuple(range(len(outline.modules))))]
    groups = [part for group in _with_pools_joined(_grouped(units)) for part in _split_by_owner(group, outline)]
    has_tokens = any(layer.kind in (Kind.ATTENTION, Kind.EMBEDDING) for layers in found.own for layer in layers)
    stages = [
        Stage(name, _output_text(group, name, has_tokens), tuple(_stacks(group)), _notations(group, found))
        for name, group in zip(_names(groups, outline), groups, strict=True)
    ]
    unused = _unused(data, outline, units)
    stages = [
        replace(stage, modules=tuple(index for index in modules if index not in unused))
        for stage, modules in zip(stages, _members(groups, found), strict=True)
    ]
    return [*stages, *[Stage("Unused", "", (Stack(("not run",)),), modules=tuple(sorted(unused)))] * bool(unused)]
