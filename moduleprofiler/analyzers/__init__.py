"""One analyzer for each counted measure."""

import functools

from ..old_paths import old_module

__getattr__ = functools.partial(old_module, __name__)
