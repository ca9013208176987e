"""Spread a task batch over the processes that `torchrun` starts, on one machine or many.

Process 0 leads: it alone keeps the optimiser, the checkpoints and the output, so the machines
need no common file system. The others compute their share of each batch that it sends.
"""

import os
from collections.abc import Callable
from typing import Any

import torch.distributed as dist


def launch(lead: Callable[[], None]) -> None:
    """Run `lead` on process 0, while any others serve its calls to `spread`."""
    if "WORLD_SIZE" not in os.environ:
        lead()
        return
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        lead()
        _broadcast(None)
    else:
        while job := _broadcast(None):
            dist.gather_object(_do_share(*job))
    dist.destroy_process_group()


def spread(function: Callable[..., Any], tasks: int, *arguments: Any) -> list[Any]:
    """`function(share, *arguments)` from each process that gets a share of `range(tasks)`."""
    if not dist.is_initialized():
        return [function(range(tasks), *arguments)]
    results = [None] * dist.get_world_size()
    dist.gather_object(_do_share(*_broadcast((function, tasks, arguments))), results)
    return [result for result in results if result is not None]


def _do_share(function: Callable[..., Any], tasks: int, arguments: tuple[Any, ...]) -> Any:
    rank, size = dist.get_rank(), dist.get_world_size()
    share = range(rank * tasks // size, (rank + 1) * tasks // size)
    return function(share, *arguments) if share else None


def _broadcast(job: Any) -> Any:
    box = [job]
    dist.broadcast_object_list(box, src=0)
    return box[0]
