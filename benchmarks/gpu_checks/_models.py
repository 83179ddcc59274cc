"""Workloads for the checks: full size on a GPU, and tiny on the CPU."""

import torch
import transformers
from torch import nn
from torchvision import models


def vision(device, batch):
    if device.type == "cpu":
        return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()), torch.rand(2, 3, 16, 16)
    return models.resnet50().to(device), torch.rand(batch, 3, 224, 224, device=device)


def decoder(device, batch, tokens):
    width, layers, batch, tokens = (32, 1, 1, 8) if device.type == "cpu" else (2048, 8, batch, tokens)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=16,
        num_key_value_heads=4,
        vocab_size=1024,
    )
    with device:
        model = transformers.LlamaForCausalLM(config).to(torch.float32 if device.type == "cpu" else torch.bfloat16)
        return model, torch.randint(1024, (batch, tokens))


class Net(nn.Module):
    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args):
        return self.body(self, *args)
