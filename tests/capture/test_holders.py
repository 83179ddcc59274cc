import collections
import dataclasses

import pytest
import torch
from torch import nn

from moduleprofiler import InputError, ModuleProfiler
from moduleprofiler.capture.holders import as_model


def children(root):
    return [name for name, _ in root.named_modules() if name]


def test_each_model_is_charged_its_own_work():
    first, second, x = nn.Linear(4, 3), nn.Linear(3, 2), torch.ones(5, 4)
    report = ModuleProfiler(timing=False).profile_call(
        as_model({"train": first, "v1.5": second}), lambda: second(first(x) @ torch.ones(3, 3))
    )
    assert report.to_dataframe().set_index("module").macs.to_dict() == {"__root__": 45, "train": 60, "v1_5": 30}
    assert first.training


def test_an_object_gives_its_outermost_modules_once_and_runs_no_property():
    class Agent:
        def __init__(self):
            actor = nn.Sequential(nn.Linear(2, 2))
            self.head, self.actor, self.same, self.me = actor[0], actor, actor, self
            self.critics = [nn.Linear(2, 1), nn.Linear(2, 1)]
            self.temperature = nn.Parameter(torch.ones(7))
            self.optimizer = torch.optim.SGD(actor.parameters())

        @property
        def lazy(self):
            raise AssertionError

    root = as_model(Agent())
    assert type(root).__name__ == "Agent"
    assert children(root) == ["actor", "actor.0", "critics", "critics.0", "critics.1"]
    assert sum(parameter.numel() for parameter in root.parameters()) == 6 + 2 * 3 + 7


def test_slots_and_named_tuples():
    slotted = dataclasses.make_dataclass("Slotted", ["net", "size"], slots=True)
    assert children(as_model(slotted(nn.ReLU(), 3))) == ["net"]
    assert children(as_model(collections.namedtuple("Pair", "a b")(nn.ReLU(), nn.ReLU()))) == ["a", "b"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (nn.Linear(2, 2).state_dict(), "state dict"),
        (nn.Linear, "Pass an instance"),
        (object(), "holds none"),
        ({"a.b": nn.ReLU(), "a_b": nn.ReLU()}, "both be named 'a_b'"),
    ],
)
def test_what_holds_no_model_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        as_model(given)


def test_a_model_may_be_named_training():
    model, x = nn.Linear(4, 3), torch.ones(5, 4)
    report = ModuleProfiler(timing=False).profile_call({"training": model}, lambda: model(x))
    assert report.to_dataframe().set_index("module").macs["training"] == 5 * 4 * 3
