import copy

import pytest
import torch
from torch import nn, randn

from moduleprofiler import ComparisonWarning, InputError, ModuleProfiler, compare
from moduleprofiler.analyzers.timing.clocks import HostClock

from ..support.models import Net, count, dense


class Machine:
    """It gets slower with every run, and only the models move its clock."""

    def __init__(self):
        self.now, self.runs = 0, 0

    def model(self, ms):
        def body(net, x):
            self.runs += 1
            self.now += int(ms * 1e6 * (1 + self.runs / 200))
            return net.layer(x)

        return Net(lambda net, x: body(net, x), layer=dense(4, 4))

    def profiler(self, **settings):
        return ModuleProfiler(clock=HostClock(lambda: self.now), warmup=1, **settings)


def test_drift_cancels():
    machine, x = Machine(), randn(2, 4)
    models = {"first": machine.model(4), "copy": machine.model(4), "fast": machine.model(2)}
    profiler = machine.profiler(iterations=30)
    apart = [profiler.profile(models[name], x).latency.median_ms for name in ("first", "copy")]
    assert apart[1] > 1.2 * apart[0]
    race = profiler.compare(models, x)
    frame = race.to_dataframe().set_index("model")
    assert frame.speedup.tolist() == pytest.approx([1, 1, 2], rel=0.01)
    assert frame.speedup_low["copy"] < 1 < frame.speedup_high["copy"]
    assert 1.9 < frame.speedup_low["fast"] < 2 < frame.speedup_high["fast"] < 2.1
    assert {len(report.latency.samples_ms) for report in race.reports.values()} == {30}
    assert compare(race.reports, baseline="fast").to_dataframe().speedup[0] == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(("ms", "least", "most"), [(9000, 5, 5), (1000, 10, 12), (300, 20, 20), (60, 35, 50)])
def test_the_budget_decides_the_rounds(ms, least, most):
    machine = Machine()
    models = {"a": machine.model(ms), "b": machine.model(ms)}
    race = machine.profiler(time_budget=3).compare(models, randn(2, 4))
    assert least <= len(race.reports["a"].latency.turns.rounds_ms) <= most


def test_models_that_share_state_and_inputs_are_left_as_they_were():
    def body(net, x):
        net.seen += 1
        return net.norm(x.mul_(2))

    model, x = Net(body, norm=nn.BatchNorm1d(4)), torch.ones(2, 4)
    model.register_buffer("seen", torch.zeros(()))
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    race = ModuleProfiler(iterations=3, warmup=0).compare({"bare": model, "wrapped": nn.Sequential(model)}, x)
    assert all(torch.equal(state[name], value) for name, value in model.state_dict().items())
    assert model.training and torch.is_grad_enabled()
    assert torch.equal(x, torch.ones(2, 4)) and torch.equal(generator, torch.get_rng_state())
    assert race.to_dataframe().params.tolist() == [8, 8]


def test_a_model_may_have_its_own_inputs():
    with pytest.warns(ComparisonWarning, match="Inputs differ") as caught:
        race = ModuleProfiler(dry_run=True).compare({"a": dense(4, 4), "b": (dense(8, 2), randn(3, 8))}, randn(2, 4))
    assert caught[0].filename == __file__
    assert race.to_dataframe().macs_ratio.tolist() == [1, 48 / 32]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (lambda: [dense(4, 4)], "dict of name to model"),
        (lambda: {"a": count(dense(4, 4), randn(4))}, "cannot be timed again"),
        (lambda: {"a": (dense(4, 4), 1, 2)}, "a model and its inputs"),
    ],
)
def test_bad_models_are_named(models, message):
    with pytest.raises(InputError, match=message):
        ModuleProfiler().compare(models(), randn(4))


def test_an_error_names_the_model_that_raised_it():
    with pytest.raises(RuntimeError) as raised:
        ModuleProfiler(timing=False).compare({"fits": nn.Linear(8, 2), "too wide": nn.Linear(9, 2)}, torch.ones(8))
    assert "This is the model named 'too wide'." in raised.value.__notes__
