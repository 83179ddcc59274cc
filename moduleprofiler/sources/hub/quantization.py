"""A config's `quantization_config` is honoured or refused: building from a config alone ignores it."""

from collections.abc import Mapping
from typing import Any

from ...errors import OptionError
from ...records.notes import Note
from ..request import Request
from ..subject import remark, warning

# The settings that list layers to leave alone, and those among them that the profiler leaves alone too.
_EXCEPTIONS = ("modules_to_not_convert", "llm_int8_skip_modules", "ignored_layers", "ignore", "dynamic")
_NOT_LINEAR = ("lm_head", "embed", "norm")


def _format(settings: Mapping[str, Any]) -> str | None:
    """The profiler's name for this way to store weights, if it has the same size."""
    method = str(settings.get("quant_method", "")).lower()
    exceptions = [str(name) for key in _EXCEPTIONS for name in settings.get(key) or ()]
    if not all(any(word in name for word in _NOT_LINEAR) for name in exceptions):
        return None
    if settings.get("lm_head") or settings.get("modules_in_block_to_quantize"):
        return None
    if method in ("awq", "gptq"):
        return "int4" if (settings.get("bits", 4), settings.get("group_size", 128)) == (4, 128) else None
    if method in ("fp8", "fbgemm_fp8"):
        return "fp8"
    return "int8" if settings.get("load_in_8bit") or method == "eetq" else None


def stored_weights(settings: Mapping[str, Any] | None, name: str, request: Request) -> tuple[str | None, list[Note]]:
    """What a dry run must take the weights to be."""
    if not settings or request.downloads_weights:
        return None, []
    method = settings.get("quant_method", "bitsandbytes")
    if request.weights:
        instead = "unquantised" if request.weights == "none" else f"as {request.weights}"
        return None, [warning("quantization", f"The config says {method}, but the weights are sized {instead}.")]
    known = _format(settings)
    if known and request.shapes_only:
        return known, [remark("quantization", f"The config's {method} weights are sized as {known}.")]
    cure = (
        "Add --dry-run to size it" if known else "Size it as a near format with --dry-run --weights int4, int8 or fp8"
    )
    problem = "which random weights cannot be" if known else "in a way that cannot be sized from its config"
    raise OptionError(
        f"{name} is quantised ({method}), {problem}. {cure}, load it with --pretrained, "
        "or pass --weights none for the unquantised model."
    )
