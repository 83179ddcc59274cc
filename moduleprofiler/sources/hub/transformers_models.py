"""Builds the transformers model that a config describes, with its own head."""

import re
from typing import Any

import torch

from ...errors import OptionError, unknown_choice
from ...records.notes import Note
from ..request import Request
from ..subject import Subject, build, dtype_named, loading_safely, remark, require, warning
from .place import Place
from .quantization import stored_weights
from .transformers_inputs import TransformersInputs


def quiet_transformers() -> Any:
    transformers = require("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _config(transformers: Any, place: Place, request: Request) -> Any:
    try:
        config = place.load(transformers.AutoConfig.from_pretrained, trust_remote_code=request.trust_remote_code)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise OptionError(
                f"{place} comes with code of its own. If you trust it, add --trust-remote-code."
            ) from None
        reason = str(error).strip().partition("\n")[0]
        raise OptionError(f"Could not read the config of {str(place)!r}: {reason}") from None
    return _changed(config, dict(request.arguments)) if request.arguments else config


def _changed(config: Any, changes: dict[str, Any]) -> Any:
    """Made anew from its settings, so that its checks run. A dot reaches into a part, as in text_config.vocab_size."""
    settings = config.to_dict()
    for path, value in changes.items():
        *parts, name = path.split(".")
        owner, level = config, settings
        for part in parts:
            if not isinstance(level.get(part), dict):
                raise unknown_choice("part of the config", part, (k for k, v in level.items() if isinstance(v, dict)))
            owner, level = getattr(owner, part), level[part]
        name = getattr(owner, "attribute_map", {}).get(name, name)
        if name not in (*level, "attn_implementation", "experts_implementation", "num_labels"):
            raise unknown_choice("setting of the config", name, level)
        if name == "num_labels":
            level.pop("id2label", None), level.pop("label2id", None)
        if name == "num_hidden_layers" and isinstance(level.get("layer_types"), list) and isinstance(value, int):
            level["layer_types"] = (level["layer_types"] * value)[:value]
        level[name] = value
    changed = type(config)(**settings)
    changed.name_or_path = config.name_or_path
    return changed


def _remote_class(place: Place, config: Any) -> Any:
    """Of the classes in the model's own code, the one that its config names."""
    offered = {auto: path for auto, path in (getattr(config, "auto_map", None) or {}).items() if "AutoModel" in auto}
    if not offered:
        return None
    fetch = require("transformers.dynamic_module_utils").get_class_from_dynamic_module
    for name in config.architectures or ():
        # A head that auto_map leaves out is usually beside those that it lists.
        listed = [path for path in offered.values() if path.endswith(f".{name}")]
        for path in listed or dict.fromkeys(f"{path.rpartition('.')[0]}.{name}" for path in offered.values()):
            try:
                return fetch(path, place.root)
            except AttributeError:
                if listed:
                    raise
    if _library_class(config):
        return None
    usual = next(
        (auto for auto in ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModel") if auto in offered), None
    )
    return fetch(offered[usual or next(iter(offered))], place.root)


def _library_class(config: Any) -> Any:
    transformers = require("transformers")
    kinds = (getattr(transformers, name, None) for name in config.architectures or ())
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, transformers.PreTrainedModel)), None)


def _usual_class(transformers: Any, config: Any) -> Any:
    # Encoders can be causal models too, but only if their config says so.
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return transformers.AutoModelForCausalLM if is_causal and not is_encoder else transformers.AutoModel


def _keep_in_float32(model: Any, dtype: torch.dtype) -> None:
    """As from_pretrained does, so that random weights have the sizes of trained ones."""
    kept = [*(getattr(model, "_keep_in_fp32_modules", None) or ())] if dtype is torch.float16 else []
    kept += getattr(model, "_keep_in_fp32_modules_strict", None) or ()
    if kept and dtype in (torch.float16, torch.bfloat16):
        pattern = re.compile("|".join(name.replace("*", ".*") for name in kept))
        for name, tensor in model.state_dict(keep_vars=True).items():
            if tensor.is_floating_point() and pattern.search(name):
                tensor.data = tensor.data.float()


def build_model(kind: Any, config: Any, place: Place, dtype: torch.dtype, request: Request) -> Any:
    trusted = {"trust_remote_code": request.trust_remote_code}
    if request.downloads_weights:
        try:
            with loading_safely():
                return place.load(kind.from_pretrained, config=config, use_safetensors=True, dtype=dtype, **trusted)
        except OSError as error:
            raise OptionError(f"Could not load safetensors weights for {str(place)!r}: {error}") from None
    if hasattr(kind, "_from_config"):
        model = build(lambda: kind._from_config(config, dtype=dtype), request)
    else:
        model = build(lambda: kind.from_config(config, dtype=dtype, **trusted), request)
    _keep_in_float32(model, dtype)
    return model


def _built_note(model: Any, named: list[str]) -> Note:
    built = type(model).__name__
    if named and built not in named:
        text = f"Built as {built}, since the config's {named[0]} was not found. The head, and its cost, may differ."
        return warning("built-class", text)
    return remark("built-class", f"Built as {built}{'' if named else ', since the config names no class'}.")


def from_transformers(place: Place, request: Request) -> Subject:
    transformers = quiet_transformers()
    config = _config(transformers, place, request)
    named = list(config.architectures or ())
    remote = _remote_class(place, config) if request.trust_remote_code else None
    kind = remote or _library_class(config) or _usual_class(transformers, config)
    declared = config.dtype if isinstance(getattr(config, "dtype", None), torch.dtype) else torch.float32
    dtype = dtype_named(request.dtype) if request.dtype else declared
    quantization = getattr(config, "quantization_config", None)
    weights, notes = stored_weights(quantization, str(place), request)
    model = build_model(kind, config, place, dtype, request)
    inputs = TransformersInputs(model, place, request.trust_remote_code)
    if request.generate and "image" in inputs.takes:
        notes.append(
            warning("text-only", "The prompt is text alone: no image is encoded, and none of its tokens count.")
        )
    return Subject(
        model,
        inputs.default,
        inputs.complete,
        inputs.for_training,
        takes=inputs.takes,
        takes_ids=model.main_input_name == "input_ids",
        most_tokens=inputs.most_tokens,
        tokenize=inputs.token_ids,
        dtype=dtype,
        weights=weights,
        notes=[_built_note(model, named), *notes],
    )
