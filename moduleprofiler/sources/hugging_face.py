"""Models from transformers, by their hub name or from a local folder."""

import functools
from pathlib import Path
from typing import Any

import torch

from ..capture.arguments import forward_signature
from ..errors import OptionError
from .request import Request
from .subject import Arguments, Subject, building, dtype_named, require

_TOKENS = 128
_AUDIO_SAMPLES = 16_000


def _config(transformers: Any, name: str, trusted: bool) -> Any:
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        raise OptionError(f"The folder {name!r} has no config.json, so it is not a Hugging Face model.")
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=trusted)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise OptionError(f"{name} comes with code of its own. If you trust it, add --trust-remote-code.") from None
        reason = str(error).strip().partition("\n")[0]
        raise OptionError(f"Could not read the config of {name!r}: {reason}") from None


def _model_class(transformers: Any, config: Any, trusted: bool) -> Any:
    """The class that the config names, with its head."""
    remote = [name for name in getattr(config, "auto_map", None) or () if name.startswith("AutoModel")]
    if trusted and remote:
        return getattr(transformers, max(remote, key=len))
    for name in config.architectures or ():
        kind = getattr(transformers, name, None)
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            return kind
    # Encoders can be causal models too, but only if their config says so.
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return transformers.AutoModelForCausalLM if is_causal and not is_encoder else transformers.AutoModel


def _build(transformers: Any, name: str, request: Request) -> Any:
    trusted = request.trust_remote_code
    config = _config(transformers, name, trusted)
    kind = _model_class(transformers, config, trusted)
    declared = config.dtype if isinstance(getattr(config, "dtype", None), torch.dtype) else torch.float32
    dtype = dtype_named(request.dtype) if request.dtype else declared
    if request.pretrained and not request.shapes_only:
        try:
            return kind.from_pretrained(name, use_safetensors=True, trust_remote_code=trusted, dtype=dtype)
        except OSError as error:
            raise OptionError(f"Could not load safetensors weights for {name!r}: {error}") from None
    with building(request):
        if issubclass(kind, transformers.PreTrainedModel):
            return kind._from_config(config, dtype=dtype)
        return kind.from_config(config, trust_remote_code=trusted, dtype=dtype)


def _setting(config: Any, *names: str, default: Any = None) -> Any:
    """From the config, or from that of the part which it describes."""
    parts = [config, *(getattr(config, part, None) for part in ("vision_config", "encoder", "text_config"))]
    return next((value for part in parts for name in names if (value := getattr(part, name, None))), default)


def _token_ids(transformers: Any, name: str, config: Any, request: Request) -> torch.Tensor:
    if request.prompt is not None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=request.trust_remote_code)
        ids: torch.Tensor = tokenizer(request.prompt, return_tensors="pt")["input_ids"]
        if not ids.numel():
            raise OptionError(f"The prompt has no tokens, or {name} has no tokenizer. Use --tokens.")
        return ids
    text = config.get_text_config(decoder=True)
    positions = getattr(text, "max_position_embeddings", None) or _TOKENS
    vocabulary = getattr(text, "vocab_size", None) or 100
    # Varied, so that a mixture of experts routes them apart, and clear of the special tokens at either end.
    return torch.randint(
        vocabulary // 4,
        vocabulary // 2 + 1,
        (1, request.tokens or min(_TOKENS, positions if positions > 0 else _TOKENS)),
    )


def _media(model: Any, name: str) -> torch.Tensor:
    config = model.config
    if name == "pixel_values":
        side = _setting(config, "image_size", default=224)
        size = (side, side) if isinstance(side, int) else tuple(side)
        frames = [config.num_frames] if getattr(config, "num_frames", None) else []
        return torch.rand(1, *frames, _setting(config, "num_channels", default=3), *size)
    if name == "input_features" and _setting(config, "num_mel_bins") and _setting(config, "max_source_positions"):
        return torch.rand(1, config.num_mel_bins, 2 * config.max_source_positions)
    if name == "input_values":
        is_spectrogram = _setting(config, "num_mel_bins") and _setting(config, "max_length")
        return (
            torch.rand(1, config.max_length, config.num_mel_bins) if is_spectrogram else torch.rand(1, _AUDIO_SAMPLES)
        )
    raise OptionError(f"There is no default for this model's {name}. Give it with --input {name}=SHAPE.")


def from_hugging_face(name: str, request: Request) -> Subject:
    transformers = require("transformers", "transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = _build(transformers, name, request)
    signature = forward_signature(model)
    accepted = set(signature.parameters if signature else ())
    main = model.main_input_name
    has_decoder = "decoder_input_ids" in accepted and model.config.is_encoder_decoder
    # Such as CLIP, which needs a text and an image.
    is_paired = {"input_ids", "pixel_values", "return_loss"} <= accepted
    ids = functools.cache(lambda: _token_ids(transformers, name, model.config, request))

    def complete(arguments: Arguments) -> Arguments:
        args, kwargs = arguments
        if has_decoder and len(args) <= 1 and "decoder_input_ids" not in kwargs:
            first = [*args, *kwargs.values()][0]
            target = first if not first.is_floating_point() else ids().repeat(len(first), 1)
            kwargs = {**kwargs, "decoder_input_ids": target}
        return args, kwargs

    def default_inputs(batch: int) -> Arguments:
        wanted = ["input_ids", "pixel_values"] if is_paired else [main]
        inputs = {key: ids() if key == "input_ids" else _media(model, key) for key in wanted}
        return complete(((), {key: torch.cat([tensor] * batch) for key, tensor in inputs.items()}))

    def for_training(arguments: Arguments) -> Arguments:
        args, kwargs = arguments
        extra: dict[str, Any] = {"use_cache": False} if "use_cache" in accepted else {}
        if "labels" in accepted and model.get_output_embeddings() is not None:
            extra["labels"] = kwargs.get("decoder_input_ids", [*args, *kwargs.values()][0])
        return args, extra | kwargs

    takes_ids = main == "input_ids"
    return Subject(model, default_inputs, complete, for_training, takes_ids or has_decoder or is_paired, takes_ids)
