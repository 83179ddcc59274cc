import pytest
import transformers as hf

from ..support.families import DECODER

BLOCKS = """
from torch import nn
def build(): return nn.Sequential(*(nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8)) for _ in range(4)))
"""


@pytest.fixture
def llama(folder):
    hf.LlamaConfig(architectures=["LlamaForCausalLM"], **DECODER).save_pretrained(folder / "llama")
    return "llama --tokens 8 --train --no-timing"


def test_lora_adapts_every_linear_layer_but_the_head(saved, llama):
    query, key, mlp = 32 + 32, 32 + 16, 32 + 48
    assert saved(f"{llama} --lora 2").memory.gradient_bytes == 4 * 2 * 2 * (2 * query + 2 * key + 3 * mlp)
    assert saved(f"{llama} --lora 2 --lora-targets q_proj,v_proj").memory.gradient_bytes == 4 * 2 * 2 * (query + key)


def test_a_misspelt_lora_target(run, llama):
    assert "Did you mean 'q_proj'" in run(f"{llama} --lora 2 --lora-targets qproj")[2]


@pytest.mark.parametrize("own", [False, True])
def test_checkpointing_trades_work_for_memory(saved, llama, folder, own):
    (folder / "blocks.py").write_text(BLOCKS)
    line = "blocks.py:build -i 16x8 --train --no-timing" if own else llama
    plain, checkpointed = saved(line), saved(f"{line} --checkpointing")
    assert checkpointed.memory.saved_bytes < plain.memory.saved_bytes / 2
    assert checkpointed.data.root["total_macs"] == plain.data.root["total_macs"]
    assert checkpointed.data.root["total_backward_macs"] > plain.data.root["total_backward_macs"]


def test_accumulation_repeats_the_batch_and_not_its_memory(saved, folder):
    (folder / "blocks.py").write_text(BLOCKS)
    one, three = (saved(f"blocks.py:build -i 512x8 --train --no-timing --accumulate {n}") for n in (1, 3))
    forward = 4 * 2 * 512 * 8 * 64
    # The first layer's input needs no gradient.
    assert (three.macs, three.data.root["total_backward_macs"]) == (3 * forward, 3 * (2 * forward - 512 * 8 * 64))
    assert three.memory.peak_bytes <= one.memory.peak_bytes + one.memory.gradient_bytes + 64
