import json
import os
import sys

import pytest
import tokenizers
import torch
import transformers as hf

from moduleprofiler.sources.hub.pictures import image_processor, picture_inputs
from moduleprofiler.sources.hub.place import Place

from ...cli.calling import root_of
from ...support.families import DECODER, FAMILIES, T5, TINY

VISION = {**TINY, "image_size": 16, "patch_size": 4}
REMOTE = """
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel

class Config(PretrainedConfig):
    model_type = "own"

def head(width):
    def __init__(self, config):
        PreTrainedModel.__init__(self, config)
        self.embed, self.out = nn.Embedding(100, 4), nn.Linear(4, width)
    def forward(self, input_ids):
        return self.out(self.embed(input_ids))
    return {"config_class": Config, "__init__": __init__, "forward": forward}

Speaker = type("Speaker", (PreTrainedModel,), head(100))
Judge = type("Judge", (PreTrainedModel,), head(2))
Tagger = type("Tagger", (PreTrainedModel,), head(7))
"""


def shapes(report):
    return {given["name"]: tuple(given["tensors"][0]["shape"]) for given in report.data.inputs if given["tensors"]}


@pytest.mark.parametrize("name", ["t5", "whisper", "wav2vec2", "dinov2", "bert"])
def test_hugging_face_families_have_default_inputs(name, run, folder):
    model, _ = FAMILIES[name]()
    model.save_pretrained(folder / "model")
    for options in ("--no-timing --pretrained", "--dry-run --train --batch 2"):
        status, out, err = run(f"model -f json {options}")
        assert status == 0, err
        assert root_of(out)["total_params"] == sum(parameter.numel() for parameter in model.parameters())


def test_remote_code_is_not_run_unasked(run, folder):
    (folder / "remote").mkdir()
    (folder / "remote/code.py").write_text("open('ran', 'w')")
    (folder / "remote/config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "code.Config"}})
    )
    status, _, err = run("remote --dry-run")
    assert (status, "--trust-remote-code" in err, (folder / "ran").exists()) == (2, True, False)


@pytest.mark.parametrize(("named", "width"), [("Speaker", 100), ("Judge", 2), ("Tagger", 7), ("Gone", 100)])
def test_remote_code_builds_the_class_that_the_config_names(saved, folder, monkeypatch, named, width):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(folder / "modules"))
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        monkeypatch.delitem(sys.modules, name)
    (folder / "remote").mkdir()
    (folder / "remote/nets.py").write_text(REMOTE)
    classes = {"AutoConfig": "nets.Config", "AutoModelForCausalLM": "nets.Speaker"}
    classes["AutoModelForSequenceClassification"] = "nets.Judge"
    config = {"model_type": "own", "architectures": [named], "auto_map": classes}
    (folder / "remote/config.json").write_text(json.dumps(config))
    report = saved("remote --trust-remote-code --tokens 5 --no-timing")
    assert report.data.root["total_macs"] == 5 * 4 * width
    assert ("Built as Speaker, since" if named == "Gone" else f"Built as {named}.") in report.to_markdown()


@pytest.mark.parametrize("options", ["--pretrained --no-timing", "--no-timing", "--dry-run"])
def test_dtype_leaves_modules_that_are_kept_in_float32(saved, folder, options):
    hf.T5ForConditionalGeneration(hf.T5Config(**T5)).save_pretrained(folder / "t5")
    loaded = hf.T5ForConditionalGeneration.from_pretrained(folder / "t5", dtype=torch.float16)
    assert {parameter.dtype for parameter in loaded.parameters()} == {torch.float16, torch.float32}
    report = saved(f"t5 --dtype fp16 --tokens 4 {options}")
    assert report.memory.weight_bytes == sum(parameter.nbytes for parameter in loaded.parameters())


def test_loading_never_asks_the_hub_to_convert(run, folder, monkeypatch):
    def load(*args, **kwargs):
        raise OSError(f"conversion is off: {os.environ.get('DISABLE_SAFETENSORS_CONVERSION')}")

    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(hf.LlamaForCausalLM, "from_pretrained", load)
    hf.LlamaConfig(**DECODER, architectures=["LlamaForCausalLM"]).save_pretrained(folder / "llama")
    assert "conversion is off: 1" in run("llama --pretrained")[2]


def test_arguments_change_the_config(saved, run, folder):
    hf.LlamaConfig(**DECODER).save_pretrained(folder / "llama")
    report = saved("llama --dry-run --arg num_hidden_layers=1 --arg vocab_size=10")
    assert report.data.root["total_params"] == 2 * 10 * 32 + 32 * (2 * 32 + 2 * 16 + 3 * 48) + 3 * 32
    assert "Did you mean 'vocab_size'" in run("llama --arg vocabsize=10")[2]


def test_an_image_has_its_processors_size(saved, folder):
    hf.Dinov2Config(**VISION).save_pretrained(folder / "dino")
    assert shapes(saved("dino --dry-run")) == {"pixel_values": (1, 3, 16, 16)}
    hf.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32).save_pretrained(folder / "dino")
    assert shapes(saved("dino --dry-run --batch 2")) == {"pixel_values": (2, 3, 32, 32)}
    assert shapes(saved("dino --dry-run --image 8x24")) == {"pixel_values": (1, 3, 8, 24)}


def test_a_detector_without_a_processor_has_that_of_its_type(folder):
    config = hf.DetrConfig(backbone_config=hf.ResNetConfig())
    made = picture_inputs(image_processor(config, Place(str(folder)), False, False), config, None, False)
    assert made["pixel_values"].shape == (1, 3, 800, 1333)


@pytest.mark.parametrize("with_processor", [False, True])
def test_text_about_an_image(saved, folder, with_processor):
    parts = {"vision_config": hf.CLIPVisionConfig(**VISION), "text_config": hf.LlamaConfig(**DECODER)}
    config = hf.LlavaConfig(**parts, image_token_index=1, architectures=["LlavaForConditionalGeneration"])
    config.save_pretrained(folder / "llava")
    if with_processor:
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<image>": 1}, "?"))
        tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, extra_special_tokens={"image_token": "<image>"})
        pictures = hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
        hf.LlavaProcessor(
            pictures, tokenizer, patch_size=4, num_additional_image_tokens=1, vision_feature_select_strategy="default"
        ).save_pretrained(folder / "llava")
    report = saved("llava --tokens 5 --batch 2 --no-timing")
    assert (shapes(report)["input_ids"], shapes(report)["pixel_values"]) == ((2, 16 + 5), (2, 3, 16, 16))
    assert report.to_dataframe().set_index("module").macs["lm_head"] == 2 * 21 * 32 * 120
    assert shapes(saved("llava --tokens 5 --image none --dry-run")) == {"input_ids": (1, 5)}


def test_more_tokens_than_the_context_are_warned_of(saved, folder):
    hf.LlamaConfig(**DECODER, max_position_embeddings=8).save_pretrained(folder / "llama")
    assert "config allows 8" in saved("llama --dry-run --tokens 9").to_markdown(notes=False)


def test_an_image_becomes_as_many_tokens_as_there_are_queries(saved, run, folder):
    parts = {"vision_config": VISION, "qformer_config": TINY, "text_config": {"model_type": "llama", **DECODER}}
    config = hf.Blip2Config(**parts, num_query_tokens=3, image_token_index=1)
    config.architectures = ["Blip2ForConditionalGeneration"]
    config.save_pretrained(folder / "blip")
    rows = saved("blip --tokens 5 --no-timing").to_dataframe().set_index("module").macs
    assert rows["language_model.lm_head"] == (3 + 5) * 32 * 120
    assert "needs an image" in run("blip --image none --dry-run")[2]


def test_a_generation_says_that_it_has_no_image(saved, folder):
    parts = {"vision_config": hf.CLIPVisionConfig(**VISION), "text_config": hf.LlamaConfig(**DECODER)}
    hf.LlavaConfig(**parts, architectures=["LlavaForConditionalGeneration"]).save_pretrained(folder / "llava")
    assert "no image is encoded" in saved("llava --generate 2 --tokens 4 --dry-run").to_markdown(notes=False)


def test_a_length_beside_given_ids_is_refused(run, folder):
    hf.LlamaConfig(**DECODER).save_pretrained(folder / "llama")
    assert "--tokens does not apply" in run("llama --dry-run -i 1x5 --tokens 9")[2]
