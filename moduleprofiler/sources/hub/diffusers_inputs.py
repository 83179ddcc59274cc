"""The inputs of a diffusers model. The library names them alike in every model, and the config gives their sizes."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...capture.arguments import forward_signature
from ...capture.execution import Arguments
from ...errors import OptionError
from ...records.notes import Note
from ..request import Request
from ..subject import warning

# CLIP's, which most text encoders of images are padded to.
_TOKENS = 77
_TEXT_WIDTHS = (
    "encoder_hid_dim", "caption_channels", "joint_attention_dim", "cross_attention_dim", "text_embed_dim", "text_dim"
)  # fmt: skip
# Original size, crop and target size, two numbers each.
_SIZE_CONDITIONS = 6
# For a config without sizes. An autoencoder of video takes one frame, and then groups of 4 or 8.
_LATENT_SIZE, _LATENT_FRAMES = (64, 64), 16
_PICTURE_SIZE, _FRAMES = (256, 256), 17


class DiffusersInputs:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        signature = forward_signature(model)
        self._model, self._config, self._dtype = model, model.config, dtype
        self._parameters = dict(signature.parameters) if signature else {}
        self._main = next(iter(self._parameters), "sample")

    @property
    def takes(self) -> frozenset[str]:
        return frozenset(["image"] + ["tokens"] * ("encoder_hidden_states" in self._parameters))

    def _setting(self, *names: str) -> Any:
        value = next((self._config[name] for name in names if self._config.get(name)), None)
        return value[0] if isinstance(value, list | tuple) else value

    @property
    def _is_packed(self) -> bool:
        """Whether the sample is a row of patches, whose places are given beside it."""
        return not self._parameters.keys().isdisjoint(("img_ids", "img_shapes", "num_frames"))

    @property
    def _is_video(self) -> bool:
        # The library marks its models and blocks of video in their classes' names.
        blocks = [type(self._model).__name__, *(self._config.get("down_block_types") or ())]
        has_frames = any("frames" in name or "temporal" in name or name == "patch_size_t" for name in self._config)
        has_volumes = any(isinstance(module, nn.Conv3d) for module in self._model.modules())
        return has_frames or has_volumes or any("3D" in kind or "Temporal" in kind for kind in blocks)

    def _own_size(self) -> tuple[int, ...] | None:
        size = self._config.get("sample_size")
        if isinstance(size, int):
            is_sound = any("1D" in kind for kind in self._config.get("down_block_types") or ())
            return (size,) if is_sound else (size, size)
        sides = tuple(size or (self._config.get(name) for name in ("sample_height", "sample_width")))
        return sides if all(sides) else None

    def _own_frames(self) -> int | None:
        frames: int | None = self._setting("sample_frames", "num_frames", "video_length")
        if frames is None or "timestep" not in self._parameters:
            return frames
        # A denoiser sees latent frames: the first alone, and the others in groups. It cuts them into whole patches.
        latent: int = (frames - 1) // (self._setting("temporal_compression_ratio") or 1) + 1
        patch: int = self._setting("patch_size_t") or 1
        return latent + -latent % patch

    def _grid(self, request: Request) -> tuple[int, ...]:
        """The sample's frames, if it has any, and its size."""
        is_denoiser = "timestep" in self._parameters
        if request.image == ():
            raise OptionError("This model needs a sample, so --image none does not apply.")
        size = request.image or self._own_size() or (_LATENT_SIZE if is_denoiser else _PICTURE_SIZE)
        if not self._is_video:
            return size
        return self._own_frames() or (_LATENT_FRAMES if is_denoiser else _FRAMES), *size

    def notes(self, request: Request) -> list[Note]:
        unknown = ["size"] * (not request.image and not self._own_size())
        unknown += ["number of frames"] * (self._is_video and not self._own_frames())
        if request.inputs or not unknown:
            return []
        grid = "×".join(map(str, self._grid(request)))
        text = f"The config has no {' or '.join(unknown)} for the sample, so {grid} was taken. Give yours with --input."
        return [warning("sample-size", text)]

    def _progress(self, shape: tuple[int, ...], request: Request) -> int:
        """How many layers accept a sample of this shape, in a copy of the model that has no weights."""
        passed: list[None] = []
        with torch.device("meta"), torch.no_grad():
            twin = type(self._model).from_config(self._config).to(self._dtype)
            for layer in twin.modules():
                layer.register_forward_hook(lambda *_: passed.append(None))
            _, inputs = self.complete(((), {self._main: torch.empty(shape, dtype=self._dtype)}), request)
            # Even the right shape may fail later, for want of a value.
            with contextlib.suppress(Exception):
                twin(**inputs)
        return len(passed)

    def _sample(self, request: Request) -> dict[str, Any]:
        """With its layout, for a model that takes it packed."""
        batch, channels = request.batch or 1, self._setting("in_channels", "latent_channels")
        if not channels:
            raise OptionError(
                f"There is no default for this model's {self._main}. Give it: --input {self._main}=SHAPE."
            )
        grid = self._grid(request)
        shape, layout = (batch, channels, *grid), dict[str, Any]()
        if self._is_packed:
            shape, volume = (batch, math.prod(grid), channels), (1, *grid)[-3:]
            layout = dict(zip(("num_frames", "height", "width"), volume, strict=False))
            layout["img_shapes"] = [[volume]] * batch
        elif self._is_video:
            # Some models take frames before channels, and no setting says so.
            orders = (shape, (batch, grid[0], channels, *grid[1:]))
            shape = max(orders, key=lambda order: self._progress(order, request))
        taken = {name: value for name, value in layout.items() if name in self._parameters}
        return {self._main: torch.rand(shape).to(self._dtype), **taken}

    def default(self, request: Request) -> Arguments:
        return self.complete(((), {}), request)

    def _conditions(self, main: Tensor, request: Request) -> dict[str, Callable[[], Any]]:
        """What this config needs beside the sample."""
        batch, config = len(main), self._config
        tokens = request.tokens or self._setting("max_text_seq_length", "text_len") or _TOKENS

        def random(*shape: int) -> Tensor:
            return torch.rand(shape).to(self._dtype)

        made: dict[str, Callable[[], Any]] = {"timestep": lambda: torch.ones(batch, dtype=torch.long)}
        if width := self._setting(*_TEXT_WIDTHS):
            made["encoder_hidden_states"] = lambda: random(batch, tokens, width)
        if (mask := self._parameters.get("encoder_attention_mask")) and mask.default is mask.empty:
            made[mask.name] = lambda: torch.ones(batch, tokens, dtype=torch.bool)
        if (each := config.get("addition_time_embed_dim")) and "added_time_ids" in self._parameters:
            made["added_time_ids"] = lambda: random(batch, config["projection_class_embeddings_input_dim"] // each)
        if widths := config.get("conditioning_embedding_out_channels"):
            # Each width after the first halves the picture, down to the sample's size.
            sides = [side * 2 ** (len(widths) - 1) for side in main.shape[-2:]]
            made["controlnet_cond"] = lambda: random(batch, config.get("conditioning_channels", 3), *sides)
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
            kwargs = self._sample(request) | kwargs
        conditions = self._conditions(args[0] if args else kwargs[self._main], request)
        missing = [name for name in list(self._parameters)[len(args) :] if name not in kwargs]
        return args, kwargs | {name: conditions[name]() for name in missing if name in conditions}
