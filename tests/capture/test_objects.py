from types import SimpleNamespace

import pytest
import torch

from moduleprofiler.capture.objects import tensors_in


def layers(count=6):
    return [SimpleNamespace(keys=torch.zeros(2 * n), full=True, values=torch.zeros(2 * n + 1)) for n in range(count)]


def sizes(value):
    return [len(tensor) for tensor in tensors_in(value)]


def test_a_list_of_like_objects_gives_its_tensors_in_order():
    assert sizes(SimpleNamespace(layers=layers())) == list(range(12))


@pytest.mark.parametrize("again", [lambda items: [*items, items[0]], lambda items: (items, items[3], [*items])])
def test_an_object_that_is_reached_twice_is_read_once(again):
    assert sizes(again(layers())) == list(range(12))


def test_one_unlike_object_in_the_list_is_still_searched():
    nested, mixed = layers(), layers()
    nested[2].values = {"inner": [nested[2].values]}
    mixed[2] = (mixed[2].keys, mixed[2].values)
    assert sizes(nested) == sizes(mixed) == list(range(12))
