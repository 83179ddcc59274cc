"""Fields of a dataclass that are slow to make, and that most formats never read."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

T = TypeVar("T")


class Deferred(Generic[T]):
    """A field that takes its value, or a function that makes the value when it is first read."""

    def __init__(self, default: Callable[[], T] | None = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, holder: object, value: T | Callable[[], T]) -> None:
        vars(holder)[self._name] = value

    def __get__(self, holder: object, owner: type) -> T:
        if holder is None:  # dataclass asks for the field's default
            if self._default is None:
                raise AttributeError(self._name)
            return cast(T, self._default)
        if callable(value := vars(holder)[self._name]):
            value = vars(holder)[self._name] = value()
        return cast(T, value)
