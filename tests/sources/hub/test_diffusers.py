import json

import diffusers
import pytest
import transformers as hf

from moduleprofiler import ModuleProfiler
from moduleprofiler.capture.holders import as_model

SMALL = {"sample_size": 8, "block_out_channels": (8,), "layers_per_block": 1, "norm_num_groups": 4}
CONV_IN = 8 * 8 * 8 * 4 * 9


def text_to_image():
    unet = diffusers.UNet2DConditionModel(
        **SMALL,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        cross_attention_dim=16,
        attention_head_dim=2,
    )
    text = hf.CLIPTextConfig(
        vocab_size=4, hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a": 2, "a</w>": 3}
    tokenizer = hf.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=6)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    parts = (diffusers.AutoencoderKL(**SMALL), hf.CLIPTextModel(text), tokenizer, unet, scheduler)
    pipeline = diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def macs(report):
    return report.to_dataframe().set_index("module").macs


def check_two_guided_steps(report):
    rows = macs(report)
    assert rows["unet.conv_in"] == 2 * 2 * CONV_IN
    assert (rows["vae.decoder.conv_in"], rows["vae.encoder.conv_in"]) == (CONV_IN, 0)
    assert rows[rows.index.str.match(r"text_encoder.*fc1")].tolist() == [2 * 6 * 16 * 8]


def test_each_model_of_a_pipeline_has_its_own_cost():
    pipeline = text_to_image()
    report = ModuleProfiler(timing=False).profile_call(as_model(pipeline), lambda: pipeline("a", num_inference_steps=2))
    check_two_guided_steps(report)
    assert report.name == "StableDiffusionPipeline"


@pytest.mark.parametrize("options", ["--no-timing", "--no-timing --pretrained", "--dry-run"])
def test_a_pipeline_from_its_folder(saved, options):
    text_to_image().save_pretrained("sd")
    check_two_guided_steps(saved(f"sd --call-arg num_inference_steps=2 {options}"))


def test_a_model_gets_the_conditions_that_its_config_needs(saved):
    text_to_image().save_pretrained("sd")
    rows = macs(saved("hf:sd/unet --dry-run --batch 3 --tokens 5 --dtype bf16"))
    assert (rows["conv_in"], rows["mid_block.attentions.0.transformer_blocks.0.attn2.to_k"]) == (
        3 * CONV_IN,
        15 * 16 * 8,
    )
    assert macs(saved("sd/unet --no-timing -i 1x4x16x16"))["conv_in"] == 4 * CONV_IN
    assert macs(saved("sd/vae --no-timing"))["decoder.conv_in"] == CONV_IN


def test_an_index_cannot_import_a_module(run, folder):
    (folder / "odd").mkdir()
    index = {"_class_name": "DDPMPipeline", "unet": ["own", "build"]}
    (folder / "odd/model_index.json").write_text(json.dumps(index))
    status, _, err = run("odd")
    assert (status, "chatter" in err, "needs the class build" in err) == (2, False, True)


ONE_LAYER = {"num_layers": 1, "num_attention_heads": 1, "attention_head_dim": 16, "in_channels": 4}
FLUX = {**ONE_LAYER, "num_single_layers": 1, "axes_dims_rope": (4, 6, 6)}
NINE_FRAMES = {**ONE_LAYER, "sample_frames": 9, "sample_height": 4, "sample_width": 6}
BLOCKS = {"block_out_channels": (32,), "down_block_types": ("DownBlock2D",), "layers_per_block": 1}


@pytest.mark.parametrize(
    ("kind", "settings", "options", "layer", "expected"),
    [
        ("FluxTransformer2DModel", FLUX, "", "x_embedder", 64 * 64 * 4 * 16),
        ("FluxTransformer2DModel", FLUX, "--image 2x3 --batch 5", "x_embedder", 5 * 6 * 4 * 16),
        # Frames first: 9 frames are 3 latent ones.
        ("CogVideoXTransformer3DModel", NINE_FRAMES, "", "patch_embed.proj", 3 * 4 * 6 * 4 * 16),
        ("WanTransformer3DModel", ONE_LAYER, "--image 4x6", "patch_embedding", 16 * 4 * 6 * 4 * 16),
        ("LTXVideoTransformer3DModel", {**ONE_LAYER, "cross_attention_dim": 16}, "--image 4x6", "proj_in", 384 * 64),
        ("ControlNetModel", BLOCKS, "--image 2x2", "controlnet_cond_embedding.conv_in", 16 * 16 * 3 * 16 * 9),
    ],
)
def test_packed_latents_video_and_control_have_default_inputs(saved, kind, settings, options, layer, expected):
    getattr(diffusers, kind)(**settings).save_config("net")
    report = saved(f"net --dry-run {options}")
    assert macs(report)[layer] == expected
    is_guessed = settings is not NINE_FRAMES and (not options or "3D" in kind)
    assert ("was taken" in report.to_markdown(notes=False)) == is_guessed


def test_a_pipeline_states_its_steps(saved):
    text_to_image().save_pretrained("sd")
    assert "num_inference_steps=2." in saved("sd --dry-run --call-arg num_inference_steps=2").to_markdown()
