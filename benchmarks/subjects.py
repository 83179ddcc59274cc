"""Models that several benchmarks measure."""

import torch
import transformers


def llama_70b():
    """On the meta device, with 2,048 tokens."""
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "vocab_size": 128256}
    with torch.device("meta"):
        config = transformers.LlamaConfig(num_attention_heads=64, num_key_value_heads=8, **sizes)
        return transformers.LlamaForCausalLM(config).eval(), torch.ones(1, 2048, dtype=torch.long)
