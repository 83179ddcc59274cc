import gc

import pytest

from moduleprofiler.garbage import without_collections


@pytest.mark.parametrize("was_enabled", [True, False])
def test_collection_is_off_inside_and_as_before_after_an_error(was_enabled):
    try:
        (gc.enable if was_enabled else gc.disable)()
        assert without_collections(gc.isenabled)() is False
        with pytest.raises(ZeroDivisionError):
            without_collections(lambda: 1 / 0)()
        assert gc.isenabled() is was_enabled
    finally:
        gc.enable()
