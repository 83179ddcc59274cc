"""Building blocks for the tests."""

import functools
import itertools

import torch
import transformers
from torch import nn
from torchvision import models

from moduleprofiler import ModuleProfiler


class Net(nn.Module):
    """Named parts, and a function of the module and its inputs as `forward`."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


def dense(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def mlp(*widths):
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def count(model, /, *args, **kwargs):
    return ModuleProfiler(timing=False, strict=True).profile(model, *args, **kwargs)


def dry(model, /, *args, **kwargs):
    return ModuleProfiler(dry_run=True, strict=True).profile(model, *args, **kwargs)


def rows(report):
    return report.to_dict()["modules"]


def total(report, column):
    return report.data.root[f"total_{column}"]


def cost_of(function, *args, profile=count):
    """The MACs and FLOPs of a function of tensors."""
    report = profile(Net(lambda _, *operands: function(*operands)), *args)
    return total(report, "macs"), total(report, "flops")


def llama_config(width, inner, layers, heads, key_heads, vocabulary):
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
    }


LLAMA_70B = llama_config(8192, 28672, 80, 64, 8, 128256)


def llama(config, device="cpu"):
    with torch.device(device):
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).eval()


def ones(batch, tokens):
    return torch.ones(batch, tokens, dtype=torch.long)


class SpeechEnhancer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(320))
        self.encoder = nn.Conv1d(161, 96, 3, padding=1)
        self.gru = nn.GRU(96, 128, batch_first=True)
        self.lstm = nn.LSTM(128, 128, batch_first=True)
        self.decoder = nn.ConvTranspose1d(128, 1, 320, stride=160)

    def forward(self, audio):
        magnitudes = torch.stft(audio, 320, 160, window=self.window, return_complex=True).abs()
        features, _ = self.gru(self.encoder(magnitudes).mT)
        return self.decoder(self.lstm(features)[0].mT)


@functools.cache
def timed_vision_report(name):
    return ModuleProfiler(iterations=3, warmup=1).profile(models.get_model(name), torch.rand(1, 3, 224, 224))


def random_tree(rng, depth=0, made=None):
    """A model on width 4, with nesting, runs of like blocks, shared modules, tied weights and unused parts."""
    made = [] if made is None else made
    kind = rng.choice(
        ["leaf", "shared", "tied"] if depth > 3 else ["leaf", "shared", "tied", "chain", "residual", "run"]
    )
    if depth == 0 or kind == "chain":
        module = nn.Sequential(*(random_tree(rng, depth + 1, made) for _ in range(rng.randint(1, 4))))
    elif kind == "residual":
        parts = {
            "inner": random_tree(rng, depth + 1, made),
            "unused": nn.Linear(2, 3),
            "mix": nn.Parameter(torch.eye(4)),
        }
        module = Net(lambda net, x: x + net.inner(x) @ net.mix, **parts)
    elif kind == "run":
        width = rng.randint(2, 6)
        blocks = nn.ModuleList(mlp(4, width, 4) for _ in range(rng.randint(2, 4)))
        module = Net(lambda net, x: functools.reduce(lambda y, block: block(y), net.blocks, x), blocks=blocks)
    elif kind == "shared" and made:
        return rng.choice(made)
    else:
        module = rng.choice([nn.Linear(4, 4), nn.Linear(4, 4), nn.ReLU(), nn.LayerNorm(4), nn.BatchNorm1d(4)])
        earlier = [other for other in made if isinstance(other, nn.Linear)]
        if kind == "tied" and earlier and isinstance(module, nn.Linear):
            module.weight = rng.choice(earlier).weight
    made.append(module)
    return module
