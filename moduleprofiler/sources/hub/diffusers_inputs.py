"""The inputs of a diffusers model. The library names them alike in every model, and the config gives their sizes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...capture.arguments import forward_signature
from ...capture.execution import Arguments
from ...errors import OptionError
from ..request import Request

# CLIP's, which most text encoders of images are padded to.
_TOKENS = 77
_TEXT_WIDTHS = (
    "encoder_hid_dim", "caption_channels", "joint_attention_dim", "cross_attention_dim", "text_embed_dim", "text_dim"
)  # fmt: skip
# Original size, crop and target size, two numbers each.
_SIZE_CONDITIONS = 6


class DiffusersInputs:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        signature = forward_signature(model)
        self._config, self._dtype = model.config, dtype
        self._parameters = dict(signature.parameters) if signature else {}
        self._main = next(iter(self._parameters), "sample")

    @property
    def takes(self) -> frozenset[str]:
        return frozenset(["image"] + ["tokens"] * ("encoder_hidden_states" in self._parameters))

    def _setting(self, *names: str) -> Any:
        value = next((self._config[name] for name in names if self._config.get(name)), None)
        return value[0] if isinstance(value, list | tuple) else value

    def _sample(self, request: Request) -> Tensor:
        size = request.image or self._config.get("sample_size")
        channels = self._setting("in_channels", "latent_channels")
        is_planar = "img_ids" not in self._parameters and not self._is_video
        if not (size and channels and is_planar):
            raise OptionError(
                f"There is no default for this model's {self._main}. Give it: --input {self._main}=SHAPE."
            )
        axes = 1 if any("1D" in kind for kind in self._config.get("down_block_types") or ()) else 2
        shape = (size,) * axes if isinstance(size, int) else tuple(size)
        return torch.rand(request.batch or 1, channels, *shape).to(self._dtype)

    def default(self, request: Request) -> Arguments:
        return self.complete(((), {}), request)

    @property
    def _is_video(self) -> bool:
        blocks = self._config.get("down_block_types") or ()
        has_frames = any("frames" in name or "temporal" in name or name.endswith("_t") for name in self._config)
        return has_frames or any("3D" in kind or "Temporal" in kind for kind in blocks)

    def _conditions(self, main: Tensor, request: Request) -> dict[str, Callable[[], Any]]:
        """What this config needs beside the sample."""
        batch, config, tokens = len(main), self._config, request.tokens or _TOKENS

        def random(*shape: int) -> Tensor:
            return torch.rand(shape).to(self._dtype)

        made: dict[str, Callable[[], Any]] = {"timestep": lambda: torch.ones(batch, dtype=torch.long)}
        if width := self._setting(*_TEXT_WIDTHS):
            made["encoder_hidden_states"] = lambda: random(batch, tokens, width)
        if pooled := self._setting("pooled_projection_dim"):
            made["pooled_projections"] = lambda: random(batch, pooled)
        if config.get("num_class_embeds") or config.get("norm_type") == "ada_norm_zero":
            made["class_labels"] = lambda: torch.zeros(batch, dtype=torch.long)
        if config.get("guidance_embeds"):
            made["guidance"] = lambda: random(batch)
        if axes := config.get("axes_dims_rope"):
            made["img_ids"] = lambda: torch.zeros(main.shape[1], len(axes))
            made["txt_ids"] = lambda: torch.zeros(tokens, len(axes))
        if config.get("addition_embed_type") == "text_time":
            rest = (
                config["projection_class_embeddings_input_dim"] - _SIZE_CONDITIONS * config["addition_time_embed_dim"]
            )
            made["added_cond_kwargs"] = lambda: {
                "text_embeds": random(batch, rest),
                "time_ids": random(batch, _SIZE_CONDITIONS),
            }
        elif config.get("norm_type") == "ada_norm_single":
            made["added_cond_kwargs"] = lambda: {"resolution": random(batch, 2), "aspect_ratio": random(batch, 1)}
        return made

    def complete(self, arguments: Arguments, request: Request) -> Arguments:
        args, kwargs = arguments
        if not args and self._main not in kwargs:
            kwargs = {self._main: self._sample(request), **kwargs}
        conditions = self._conditions(args[0] if args else kwargs[self._main], request)
        missing = [name for name in list(self._parameters)[len(args) :] if name not in kwargs]
        return args, kwargs | {name: conditions[name]() for name in missing if name in conditions}
