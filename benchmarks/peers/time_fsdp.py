"""Times an AdamW step of PyTorch's FSDP2 on Gloo, in two processes with one thread each."""

import json
import resource
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from pretrained_models import BATCHES, TASKS
from time_pretrained import RATE, cross_entropy
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WORKERS = 2


def run(rank: int, name: str, store: str) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=WORKERS)
    task = TASKS[name]()
    mesh = init_device_mesh("cpu", (WORKERS,))
    for blocks in [module for module in task.model.modules() if isinstance(module, nn.ModuleList)]:
        for block in blocks:
            fully_shard(block, mesh=mesh)
    fully_shard(task.model, mesh=mesh)
    optimizer = torch.optim.AdamW(task.model.parameters(), RATE, fused=True)

    seconds = []
    own = task.batch // WORKERS
    for step in range(2 + BATCHES):
        start, first = time.perf_counter(), step % BATCHES * task.batch + rank * own
        rows = slice(first, first + own)
        optimizer.zero_grad()
        logits = task.model(*(x[rows] for x in task.inputs.values()))
        cross_entropy(logits, task.labels[rows]).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        ms = round(statistics.median(seconds[2:]) * 1e3)
        print(json.dumps({"ms_per_step": ms, "peak_mib": peak_mib}))
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (sys.argv[1], f"{folder}/store"), nprocs=WORKERS)
