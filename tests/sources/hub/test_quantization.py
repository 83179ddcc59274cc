import pytest
import transformers as hf

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
LINEAR = 4 * 128 * 128 + 3 * 128 * 256
# The embedding, the head and three norms, at two bytes each.
REST = 2 * (2 * 50 * 128 + 3 * 128)


def save(quantization):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
    hf.LlamaConfig(**sizes, vocab_size=50, dtype="float16", quantization_config=quantization).save_pretrained("net")


@pytest.mark.parametrize(
    ("quantization", "options", "linear_bytes"),
    [
        (AWQ, "--dry-run", LINEAR * (0.5 + 2.5 / 128)),
        ({"quant_method": "fp8", "modules_to_not_convert": ["lm_head"]}, "--target cuda", LINEAR),
        (AWQ | {"group_size": 32}, "--weights int8", LINEAR),
        (AWQ, "--weights none --no-timing", 2 * LINEAR),
    ],
)
def test_a_quantised_config_is_sized_and_says_how(saved, quantization, options, linear_bytes):
    save(quantization)
    report = saved(f"net --tokens 4 {options}")
    assert report.memory.weight_bytes == linear_bytes + REST
    assert quantization["quant_method"] in report.to_markdown()


@pytest.mark.parametrize(
    ("quantization", "options", "cure"),
    [
        (AWQ, "--no-timing", "Add --dry-run"),
        (AWQ | {"group_size": 32}, "--dry-run", "--weights int4"),
        (AWQ | {"modules_to_not_convert": ["down_proj"]}, "--dry-run", "--weights int4"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "--dry-run", "--weights int4"),
    ],
)
def test_what_cannot_be_sized_is_refused(run, quantization, options, cure):
    save(quantization)
    status, _, err = run(f"net {options}")
    assert (status, cure in err) == (2, True)
