"""Records to JSON types and back. Their type hints say what is valid."""

import dataclasses
import enum
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

Decoder = Callable[[Any], Any]
_SCALARS = {type(None), bool, int, float, str}
_WORDS = {type(None): "null", bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Invalid(ValueError):
    """A value that its type does not allow. `path` leads to it."""

    def __init__(self, problem: str, *path: object) -> None:
        super().__init__(problem)
        self.path = list(path)

    def __str__(self) -> str:
        if not self.path:
            return str(self.args[0])
        *outer, last = self.path
        place = f" in {''.join(f'[{key!r}]' for key in outer)}" if outer else ""
        return f"{'item ' * isinstance(last, int)}{last!r}{place} {self.args[0]}"


def encode(value: Any) -> Any:
    """A copy in strict JSON types."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        return [item if type(item) in _SCALARS else encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: item if type(item) in _SCALARS else encode(item) for key, item in value.items()}
    if isinstance(value, enum.Enum):
        return value.name
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return encode(value.item()) if hasattr(value, "item") else str(value)


def decode(hint: Any, raw: Any) -> Any:
    """The value of this type that `encode` turned into `raw`. Raises `Invalid`."""
    return _decoder(hint)(raw)


def _refuse(raw: Any, expected: str) -> Invalid:
    return Invalid(f"is {raw!r:.40}, not {expected}")


def _at(key: object, decoder: Decoder, raw: Any) -> Any:
    try:
        return decoder(raw)
    except Invalid as error:
        error.path.insert(0, key)
        raise


def _scalar(kinds: Sequence[type]) -> Decoder:
    allowed = {*kinds, *([int] if float in kinds else [])}

    def scalar(raw: Any) -> Any:
        if type(raw) in allowed and (type(raw) is not float or math.isfinite(raw)):
            return raw
        raise _refuse(raw, " or ".join(_WORDS[kind] for kind in kinds))

    return scalar


def _choice(values: Mapping[Any, Any]) -> Decoder:
    def choice(raw: Any) -> Any:
        if type(raw) in _SCALARS and raw in values:
            return values[raw]
        raise _refuse(raw, f"one of {', '.join(map(repr, values))}")

    return choice


def _union(hints: Sequence[Any]) -> Decoder:
    scalars = [hint for hint in hints if hint in _SCALARS]
    if len(scalars) == len(hints):
        return _scalar(scalars)
    *earlier, last = (*([_scalar(scalars)] if scalars else []), *(_decoder(h) for h in hints if h not in _SCALARS))

    def union(raw: Any) -> Any:
        for decoder in earlier:
            try:
                return decoder(raw)
            except Invalid:
                continue
        return last(raw)

    return union


def _sequence(make: Callable[[Any], Any], item: Decoder) -> Decoder:
    def sequence(raw: Any) -> Any:
        if type(raw) is not list:
            raise _refuse(raw, "a list")
        return make([_at(position, item, value) for position, value in enumerate(raw)])

    return sequence


def _fixed(make: Callable[[Any], Any], items: Sequence[Decoder]) -> Decoder:
    def fixed(raw: Any) -> Any:
        if type(raw) is not list or len(raw) != len(items):
            raise _refuse(raw, f"a list of {len(items)}")
        return make([_at(position, item, raw[position]) for position, item in enumerate(items)])

    return fixed


def _mapping(item: Decoder) -> Decoder:
    def mapping(raw: Any) -> Any:
        if type(raw) is not dict:
            raise _refuse(raw, "an object")
        return {key: _at(key, item, value) for key, value in raw.items()}

    return mapping


def fields_decoder(hints: Mapping[str, Any], make: Callable[..., Any] = dict) -> Decoder:
    """Reads an object that has at least these keys."""
    decoders = {name: _decoder(hint) for name, hint in hints.items()}

    def fields(raw: Any) -> Any:
        if type(raw) is not dict:
            raise _refuse(raw, "an object")
        if not decoders.keys() <= raw.keys():
            raise Invalid("is missing", next(name for name in decoders if name not in raw))
        return make(**{name: _at(name, decoder, raw[name]) for name, decoder in decoders.items()})

    return fields


@functools.cache
def _decoder(hint: Any) -> Decoder:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any or hint is object:
        return lambda raw: raw
    if hint in _SCALARS:
        return _scalar([hint])
    if origin is Literal:
        return _choice({value: value for value in arguments})
    if origin in (typing.Union, types.UnionType):
        return _union(arguments)
    if origin is tuple and arguments[-1] is not ...:
        return _fixed(tuple, list(map(_decoder, arguments)))
    if origin in (tuple, list, Sequence):
        return _sequence(tuple if origin is tuple else list, _decoder(arguments[0]))
    if origin in (dict, Mapping):
        return _mapping(_decoder(arguments[1]))
    if issubclass(hint, enum.Enum):
        return _choice(hint.__members__)
    hints = typing.get_type_hints(hint)
    if issubclass(hint, tuple):
        return _fixed(lambda items: hint(*items), list(map(_decoder, hints.values())))
    if dataclasses.is_dataclass(hint):
        hints = {field.name: hints[field.name] for field in dataclasses.fields(hint)}
    return fields_decoder(hints, hint)
