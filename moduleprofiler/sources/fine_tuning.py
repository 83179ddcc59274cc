"""The usual ways to fine-tune in less memory, applied to a model that a source has just built."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from ..errors import OptionError, unknown_choice
from ..records.notes import Note
from .subject import remark, require


def _linear_layers(model: nn.Module) -> list[str]:
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    # GPT-2's linear layers are of this class.
    kinds = (nn.Linear, nn.MultiheadAttention, require("transformers.pytorch_utils", "transformers").Conv1D)
    # MultiheadAttention reads its out_proj's weight and never calls it, so it is adapted as a whole.
    unused = {module.out_proj for module in model.modules() if isinstance(module, nn.MultiheadAttention)} | {head}
    return [
        name for name, module in model.named_modules() if name and isinstance(module, kinds) and module not in unused
    ]


def add_lora(model: nn.Module, rank: int, targets: Sequence[str]) -> Note:
    """As peft does it: in place, with everything else frozen and the adapters in float32."""
    peft = require("peft")
    names = [name for name, _ in model.named_modules()]
    for target in targets:
        if not any(f".{name}".endswith(f".{target}") for name in names):
            raise unknown_choice(
                "module for --lora-targets", target, dict.fromkeys(n.split(".")[-1] for n in names[1:])
            )
    chosen = list(targets) or _linear_layers(model)
    if not chosen:
        raise OptionError("--lora found no linear layer to adapt. Name other layers with --lora-targets.")
    peft.get_peft_model(model, peft.LoraConfig(r=rank, target_modules=chosen))
    has_head = any(isinstance(module, nn.Linear) and "lora_" not in name and not name.endswith("base_layer")
                   for name, module in model.named_modules())  # fmt: skip
    where = ", ".join(targets) or f"every linear layer{' but the head' * has_head}"
    return remark("lora", f"LoRA of rank {rank} on {where}.")


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost members of a list that have layers of their own."""
    is_list = isinstance(module, nn.Sequential | nn.ModuleList)
    for child in module.children():
        if not any(True for _ in child.children()) or not any(True for _ in child.parameters()):
            continue
        inner = list(_blocks(child)) if not is_list or isinstance(child, nn.Sequential | nn.ModuleList) else []
        yield from inner or ([child] if is_list and not isinstance(child, nn.ModuleList) else [])


def _by_its_library(model: Any) -> bool:
    if getattr(model, "supports_gradient_checkpointing", False):
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    elif getattr(model, "_supports_gradient_checkpointing", False):
        model.enable_gradient_checkpointing()
    elif hasattr(model, "set_grad_checkpointing"):
        try:
            model.set_grad_checkpointing(True)
        except AssertionError:  # timm's way to say that this model has none
            return False
    else:
        return False
    return True


def enable_checkpointing(model: nn.Module) -> Note:
    if _by_its_library(model):
        return remark("checkpointing", "Activations are checkpointed, as the model's library does it.")
    blocks = dict.fromkeys(_blocks(model))
    if not blocks:
        raise OptionError("--checkpointing found no blocks in a Sequential or ModuleList. Checkpoint in your factory.")
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    kinds = ", ".join(dict.fromkeys(type(block).__name__ for block in blocks))
    return remark("checkpointing", f"Activations are checkpointed at each {kinds}.")
