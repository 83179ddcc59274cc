"""The model, the optimizer and the generators are as they were."""

import torch
import torch.distributed as dist
from torch import nn

from moduleprofiler import InputError, ModuleProfiler, gather

from ._models import Net

profiler = ModuleProfiler(iterations=3, warmup=1, progress=False)


def generator_state(device):
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def training(device):
    x = torch.rand(5, 4, 64, device=device)
    for name, model in {
        "LSTM": Net(lambda net, x: net.rnn(x)[0], rnn=nn.LSTM(64, 64, 2, dropout=0.1)),
        "Batch norm and dropout": nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(4), nn.Dropout()),
    }.items():
        for options in ({"foreach": True}, {"fused": True}):
            optimizer = torch.optim.AdamW(model.to(device).parameters(), **options)
            before, generator = (
                {key: value.clone() for key, value in model.state_dict().items()},
                generator_state(device),
            )
            profiler.profile_training(model, lambda: model(x).sum(), optimizer)  # noqa: B023
            changed = [key for key, value in model.state_dict().items() if not torch.equal(value, before[key])]
            changed += ["optimizer"] * bool(optimizer.state)
            changed += ["gradients"] * any(parameter.grad is not None for parameter in model.parameters())
            changed += ["generator"] * (not torch.equal(generator, generator_state(device)))
            yield f"{name}, {next(iter(options))}: what changed", changed, [], 0


def recurrent_weights(device):
    model = nn.GRU(512, 512).to(device)
    memory = profiler.profile(model, torch.rand(2, 1, 512, device=device)).memory
    yield "An RNN's weights are no activations", memory.peak_activation_bytes < memory.weight_bytes / 10, True, 0


def captured_graph(device):
    if device.type == "cuda":
        model, graph = nn.Linear(8, 8).to(device), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), torch.no_grad():
            model.weight.add_(1)
        before = model.weight.clone()
        try:
            profiler.profile_call(model, lambda: graph.replay())
        except InputError:
            yield "A replayed graph is refused before it writes", torch.equal(model.weight, before), True, 0
        else:
            yield "A replayed graph is refused before it writes", False, True, 0


def one_rank(device):
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model, x = nn.parallel.DistributedDataParallel(nn.Linear(8, 8).to(device)), torch.rand(2, 8, device=device)
        ranks = gather(profiler.profile_training(model, lambda: model(x).sum()))
        yield (
            "DDP and gather without set_device: bytes sent",
            int(ranks.to_dataframe().communicated_bytes[0]),
            72 * 4,
            0,
        )
    finally:
        dist.destroy_process_group()


CHECKS = [training, recurrent_weights, captured_graph, one_rank]
