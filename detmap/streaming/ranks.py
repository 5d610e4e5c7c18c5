"""Exchange bytes between `torch.distributed` ranks, as plain tensors rather than pickles."""

import sys
from typing import Any

import numpy as np


def is_distributed() -> bool:
    # A process that has not imported torch cannot have joined a group.
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def exchange(content: bytes, group: Any, gather: Any = None, device: Any = "cpu") -> list[bytes]:
    """Give every rank's content, in rank order. Each rank makes the same two collective calls.

    `gather` stands in for `all_gather`, as torchmetrics' `dist_sync_fn` does. `device` is where
    its tensors go outside a process group.
    """
    import torch
    import torch.distributed as distributed

    if is_distributed():
        # The configuration reads like "cpu:gloo,cuda:nccl". NCCL alone cannot carry CPU tensors.
        backends = distributed.get_backend_config(group).split(",")
        devices = [each.partition(":")[0] for each in backends]
        device = "cpu" if "cpu" in devices else devices[0]

    def all_gather(own: Any, group: Any) -> list[Any]:
        received = [torch.empty_like(own) for _ in range(distributed.get_world_size(group))]
        distributed.all_gather(received, own, group=group)
        return received

    def from_every_rank(values: np.ndarray) -> list[np.ndarray]:
        received = (gather or all_gather)(torch.from_numpy(values).to(device), group=group)
        return [each.cpu().numpy() for each in received]

    sizes = np.concatenate(from_every_rank(np.array([len(content)], np.int64)))
    padded = np.pad(np.frombuffer(content, np.uint8), (0, sizes.max() - len(content)))
    return [
        each[:size].tobytes() for each, size in zip(from_every_rank(padded), sizes, strict=True)
    ]
