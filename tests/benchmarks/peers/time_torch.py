"""PyTorch on two cores: one process with two threads, or two DDP processes with one each."""

import argparse
import tempfile

import torch
import torch.distributed as dist
import workloads as w
from torch import nn


def build(name: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for kind, *p in w.MODELS[name]:
        if kind == "conv":
            layers += [
                nn.LazyConv2d(p[0], p[1], padding=p[1] // 2 if p[2] == "same" else 0),
                nn.ReLU(True),
                nn.MaxPool2d(2),
            ]
        elif kind == "dropout":
            layers.append(nn.Dropout(p[0]))
        else:
            layers += [nn.Flatten(), nn.LazyLinear(p[0])]
            layers += {"relu": [nn.ReLU(True)], "sigmoid": [nn.Sigmoid()], None: []}[p[1]]
    model = nn.Sequential(*layers)
    model(torch.zeros(1, 1, 28, 28))
    return model.to(memory_format=torch.channels_last)


def run(rank: int, size: int, args: argparse.Namespace, store: str) -> None:
    torch.set_num_threads(2 // size)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    images, labels = w.load()
    x, y = torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(labels)
    model = build(args.model)
    kind, rate = w.OPTIMIZERS[args.model]
    if kind == "adam":
        optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.1, fused=True)
    if size > 1:
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def loss_of(xs: torch.Tensor, ys: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(xs), ys)

    forward = torch.compile(loss_of) if args.mode == "compile" else loss_of

    def step(i: int) -> float:
        rows = w.batch_rows(i)
        optimizer.zero_grad()
        loss = forward(x[rows].chunk(size)[rank], y[rows].chunk(size)[rank])
        loss.backward()
        optimizer.step()
        return loss.item()

    def agree(count: int) -> int:
        box = [count]
        if size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    figures = w.measure(step, args.seconds, agree)
    if rank == 0:
        w.report(f"pytorch {torch.__version__}", args, figures)
    if size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    options = w.arguments(["eager", "compile", "ddp"])
    with tempfile.TemporaryDirectory() as folder:
        if options.mode == "ddp":
            torch.multiprocessing.spawn(run, (2, options, f"{folder}/store"), nprocs=2)
        else:
            run(0, 1, options, "")
