"""Whether this process is one of several."""

import torch.distributed as dist


def is_running() -> bool:
    return dist.is_available() and dist.is_initialized()
