import os

import pytest
import timm
import torch
from torchvision import models

from moduleprofiler.sources.naming import source_named
from moduleprofiler.sources.preparing import subject_of
from moduleprofiler.sources.request import Request

from ..cli.calling import root_of


@pytest.mark.parametrize(
    "name",
    [
        "inception_v3",
        "regnet_y_400mf",
        "r3d_18",
        "raft_small",
        "lraspp_mobilenet_v3_large",
        "ssdlite320_mobilenet_v3_large",
    ],
)
def test_default_inputs_are_those_of_the_published_figures(name, run):
    from torchvision.models import get_model_weights

    status, out, err = run(f"{name} -f json {'--no-timing' if name.startswith('ssd') else '--dry-run'}")
    assert status == 0, err
    assert root_of(out)["total_macs"] / 1e9 == pytest.approx(next(iter(get_model_weights(name))).meta["_ops"], rel=0.02)


@pytest.fixture
def downloaded(folder, monkeypatch):
    """Where torch would have put SqueezeNet's trained weights."""
    monkeypatch.setenv("TORCH_HOME", str(folder))
    (folder / "hub/checkpoints").mkdir(parents=True)
    return folder / "hub/checkpoints" / models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]


def test_torchvisions_trained_weights_load(downloaded):
    state = {name: torch.full_like(value, 0.5) for name, value in models.squeezenet1_1().state_dict().items()}
    torch.save(state, downloaded)
    model = subject_of(source_named("squeezenet1_1"), Request(pretrained=True)).model
    assert all((parameter == 0.5).all() for parameter in model.parameters())
    assert "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ


def test_a_download_that_holds_more_than_weights_is_refused(downloaded, run):
    torch.save(models.squeezenet1_1(), downloaded)
    status, _, err = run("squeezenet1_1 --pretrained --no-timing")
    assert (status, "Weights only load failed" in err) == (2, True)


def test_arguments_and_the_image_reach_a_library(saved):
    report = saved("resnet18 --arg num_classes=7 --image 64x32 --dry-run")
    macs = report.to_dataframe().set_index("module").macs
    assert (macs["conv1"], macs["fc"]) == (32 * 16 * 64 * 3 * 7 * 7, 512 * 7)


@pytest.mark.parametrize("prefix", ["timm:", "timm:local-dir:", "hf:"])
def test_a_timm_folder_keeps_its_head(saved, folder, prefix):
    model = timm.create_model("test_resnet", num_classes=3)
    timm.models._hub.save_for_hf(model, folder / "net", safe_serialization=True)
    report = saved(f"{prefix}net --pretrained --no-timing --image 32")
    assert report.data.root["total_params"] == sum(parameter.numel() for parameter in model.parameters())
