"""A gradient and a Hessian-vector product over two processes, with torch.distributed.

python examples/distributed_torch.py
"""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from distributed_batch import ESTIMATOR, ROWS, VECTOR, WEIGHTS, Batch, compare, make_batch

import anyorder as ao
from anyorder.backends import torch as backend

objective = ao.compile(ao.graphs.mdp(), ESTIMATOR, backend)
# Where the second worker's rows begin.
SPLITS = {"uneven episodes": 3, "one holds only padding": ROWS - 2, "one holds no rows": ROWS}


def all_sum(x: torch.Tensor) -> torch.Tensor:
    total = x.clone()
    dist.all_reduce(total)
    return total


def derivatives(batch: Batch, shared: bool) -> list[torch.Tensor]:
    weights = torch.tensor(WEIGHTS, requires_grad=True)
    logits = torch.from_numpy(batch.features) @ weights
    log_probs = torch.from_numpy(batch.actions) * logits - torch.nn.functional.softplus(logits)
    value = objective(**batch.inputs(log_probs), all_sum=all_sum if shared else None)
    (gradient,) = torch.autograd.grad(value, weights, create_graph=True)
    (product,) = torch.autograd.grad(gradient @ torch.from_numpy(VECTOR), weights)
    # The workers' objectives add up to the whole batch's, so their derivatives are summed too.
    return [all_sum(x) if shared else x for x in (gradient.detach(), product)]


def worker(rank: int, meeting_place: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", meeting_place, timedelta(minutes=5), world_size=2, rank=rank)
    batch = make_batch()
    for title, split in SPLITS.items():
        own = batch.rows(split, ROWS) if rank else batch.rows(0, split)
        found = derivatives(own, shared=True)
        if rank == 0:
            compare(title, found, derivatives(batch, shared=False))
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(worker, (Path(folder, "store").as_uri(),), nprocs=2)
