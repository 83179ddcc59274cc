"""A training step for a model that came without one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..capture.objects import tensors_in
from ..errors import OptionError
from .preparing import Prepared


def training_step(prepared: Prepared, batches: int) -> Callable[[], Tensor | None]:
    call, args, kwargs = prepared.call, prepared.args, prepared.kwargs

    def loss() -> Tensor:
        """The model's own loss, or else the sum of its outputs."""
        output = call(*args, **kwargs)
        losses = [
            tensor.sum()
            for tensor in tensors_in(getattr(output, "loss", None)) or tensors_in(output)
            if tensor.requires_grad
        ]
        if not losses:
            raise OptionError("No output of the model needs a gradient, so there is nothing to train.")
        return sum(losses[1:], losses[0])

    def accumulate() -> None:
        for _ in range(batches):
            (loss() / batches).backward()

    return loss if batches == 1 else accumulate


def optimizer_named(name: str | None, model: nn.Module) -> torch.optim.Optimizer | None:
    kinds = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer: torch.optim.Optimizer | None = (
        kinds[name or "adamw"](trainable) if trainable and name != "none" else None
    )
    return optimizer
