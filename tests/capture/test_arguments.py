"""Keywords go to the model, unless they are plainly a misplaced setting."""

import pytest
import torch

from moduleprofiler import InputError

from ..support.models import Net, count, dense


@pytest.fixture
def model():
    return Net(lambda net, x, **_: net.layer(x), layer=dense(8, 4))


@pytest.mark.parametrize(
    "keywords", [{"target": torch.ones(2)}, {"target": "de"}, {"cache": None}, {"weights": [0.5]}, {"autocast": False}]
)
def test_a_models_keyword_may_share_a_settings_name(model, keywords):
    assert count(model, torch.ones(2, 8), **keywords).macs == 2 * 8 * 4


@pytest.mark.parametrize(
    "keywords", [{"target": "cuda"}, {"cache": "fp8"}, {"autocast": torch.bfloat16}, {"dry_run": True}]
)
def test_a_setting_is_not_swallowed_by_the_model(model, keywords):
    with pytest.raises(InputError, match="is a setting of the profiler"):
        count(model, torch.ones(2, 8), **keywords)
