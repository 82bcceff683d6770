"""Times a training step of one of the scientific examples in PyTorch.

Usage: time_science.py MODEL FOLDER, where the folder has the files of `--graph-only`.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

Batch = dict[str, Tensor]
Task = tuple[nn.Module, Callable[[Batch], Tensor], list[Batch]]


def slope(y: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def burgers(folder: Path, dtype: torch.dtype) -> Task:
    layers = [part for n in (2, 64, 64, 64) for part in (nn.Linear(n, 64), nn.Tanh())]
    net = nn.Sequential(*layers, nn.Linear(64, 1)).to(dtype)

    def loss(batch: Batch) -> Tensor:
        points = batch["points"].detach().requires_grad_()
        x, t = points.unbind(1)
        u = net(points)[:, 0] * (1 - x**2) * t - torch.sin(math.pi * x)
        u_x, u_t = slope(u, points).unbind(1)
        return (u_t + u * u_x - 0.02 * slope(u_x, points)[:, 0]).square().mean()

    return net, loss, [{"points": load_file(folder / "burgers.safetensors")["points"].to(dtype)}]


def force_field(folder: Path) -> Task:
    """The clusters of a batch are joined into one graph, as is usual, so nothing is padded."""
    rounds = [[nn.Linear(20, 64), nn.Linear(64, 64), nn.Linear(64, 64)] for _ in range(2)]
    start, last = nn.Linear(1, 64), nn.Linear(64, 1)

    def loss(batch: Batch) -> Tensor:
        positions = batch["positions"].detach().requires_grad_()
        senders, receivers = batch["senders"], batch["receivers"]
        apart = positions.index_select(0, senders) - positions.index_select(0, receivers)
        basis = torch.exp(-0.5 * (5 * apart.norm(dim=1, keepdim=True) - torch.arange(20)) ** 2)
        h = start(torch.ones(len(positions), 1))
        for filter1, filter2, update in rounds:
            messages = h.index_select(0, senders) * filter2(filter1(basis).tanh())
            h = h + update(torch.zeros_like(h).index_add(0, receivers, messages)).tanh()
        return (slope(last(h), positions) + batch["forces"]).square().mean()

    data = load_file(folder / "clusters.safetensors")
    atoms, edges = data["positions_offsets"], data["senders_offsets"]
    first_atom = atoms[:-1].repeat_interleave(edges.diff())
    batches = []
    for i in range(0, len(atoms) - 1, 32):
        own = slice(edges[i], edges[i + 32])
        batch = {name: data[name][atoms[i] : atoms[i + 32]] for name in ("positions", "forces")}
        for name in ("senders", "receivers"):
            batch[name] = data[name][own] + first_atom[own] - atoms[i]
        batches.append(batch)
    return nn.ModuleList([start, last, *rounds[0], *rounds[1]]), loss, batches


def lstm(folder: Path) -> Task:
    layer, head = nn.LSTM(1, 128, batch_first=True), nn.Linear(128, 3)

    def loss(batch: Batch) -> Tensor:
        return (head(layer(batch["past"])[0][:, 20:]) - batch["labels"]).square().mean()

    data = load_file(folder / "lorenz.safetensors")
    batches = [
        {name: x[i : i + 64].float() for name, x in data.items()} for i in range(0, 1024, 64)
    ]
    return nn.ModuleList([layer, head]), loss, batches


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    torch.set_num_threads(2)
    tasks: dict[str, Callable[[], Task]] = {
        "burgers_float32": lambda: burgers(folder, torch.float32),
        "burgers_float64": lambda: burgers(folder, torch.float64),
        "force_field": lambda: force_field(folder),
        "lorenz_forecast": lambda: lstm(folder),
    }
    model, loss, batches = tasks[name]()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    times = []
    for step in range(110):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss(batches[step % len(batches)]).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    print(json.dumps({"ms_per_step": 1000 * statistics.median(times[10:])}))


if __name__ == "__main__":
    main()
