"""Meta tensors that a model keeps after a dry run, where they would break the next real one."""

import contextlib
from collections.abc import Iterable, Iterator

from ..objects import holds_user_data, tensors_in


@contextlib.contextmanager
def keeping_classes_real(classes: Iterable[type]) -> Iterator[None]:
    """A table that a model caches on its class during a dry run would stay on meta, and break the next real run."""
    before = {kind: dict(vars(kind)) for kind in classes if holds_user_data(kind)}
    try:
        yield
    finally:
        for kind, attributes in before.items():
            for name, value in list(vars(kind).items()):
                if value is not attributes.get(name) and any(tensor.is_meta for tensor in tensors_in(value)):
                    setattr(kind, name, attributes[name]) if name in attributes else delattr(kind, name)
