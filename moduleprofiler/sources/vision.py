"""Models from torchvision and timm."""

import difflib
import inspect
from typing import Any

import torch

from ..errors import OptionError, unknown_choice
from .request import Request
from .subject import Arguments, Subject, build, images, require

# Where the weights' own preprocessing gives no size: the one behind torchvision's published figures, or a usual one.
_SIDES = {"detection": (800, 800), "optical_flow": (512, 512)}
_FRAMES = 16


def _image_size(weights: Any, family: str) -> tuple[int, ...]:
    preset = weights.transforms()
    size = getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None) or _SIDES.get(family, (224,))
    return (size[0], size[-1])


def _with_boxes(arguments: Arguments) -> Arguments:
    (pictures, *rest), kwargs = arguments
    if rest or kwargs:
        return arguments
    height, width = pictures.shape[-2:]
    target = {
        "boxes": torch.tensor([[width / 4, height / 4, width * 3 / 4, height * 3 / 4]]),
        "labels": torch.ones(1, dtype=torch.long),
        "masks": torch.ones(1, height, width, dtype=torch.uint8),
        "keypoints": torch.tensor([width / 2, height / 2, 1]).repeat(1, 17, 1),
    }
    return (pictures, [dict(target) for _ in pictures]), {}


def _unknown_name(name: str, known: list[str]) -> OptionError:
    near = difflib.get_close_matches(name.lower(), known, n=3)
    guess = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return OptionError(f"Unknown torchvision model {name!r}.{guess} For another library: hf:{name} or timm:{name}.")


def from_torchvision(name: str, request: Request) -> Subject:
    models = require("torchvision", "torchvision").models
    if name.lower() not in models.list_models():
        raise _unknown_name(name, models.list_models())
    if request.pretrained:
        raise OptionError(
            "torchvision's trained weights are pickle files, which this command never opens. "
            "Use timm:NAME or hf:NAME, or load them in a factory of your own."
        )
    builder = models.get_model_builder(name)
    family = builder.__module__.split(".")[2]
    settings: dict[str, Any] = {"weights": None}
    if "weights_backbone" in inspect.signature(builder).parameters:
        settings["weights_backbone"] = None  # Its default is a download.
    # Proposals and quantised weights need real values.
    model: Any = (
        builder(**settings) if family in ("detection", "quantization") else build(lambda: builder(**settings), request)
    )
    side = getattr(model, "image_size", None)
    size = (side, side) if side else _image_size(min(models.get_model_weights(name), key=lambda w: w.name), family)
    if family == "detection":
        size = tuple(model.transform.fixed_size or (model.transform.min_size[-1],) * 2)
        return Subject(model, images((3, *size)), for_training=_with_boxes)
    shape = (3, _FRAMES, *size) if family == "video" else (3, *size)
    return Subject(model, images(*[shape] * (2 if family == "optical_flow" else 1)))


def from_timm(name: str, request: Request) -> Subject:
    timm = require("timm", "timm")
    if not timm.is_model(name):
        raise unknown_choice("timm model", name, timm.list_models())
    if request.pretrained and not request.shapes_only:
        repository = timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
        if not repository:
            raise OptionError(f"timm has no safetensors weights for {name}, and this command never opens a pickle.")
        # Fetched here, since timm would fall back to a pickle file.
        weights = require("huggingface_hub", "huggingface_hub").hf_hub_download(repository, "model.safetensors")
        state = require("safetensors.torch", "safetensors").load_file(weights)
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": state})
    else:
        model = build(lambda: timm.create_model(name, pretrained=False), request)
    return Subject(model, images(tuple(model.pretrained_cfg.get("input_size", (3, 224, 224)))))
