"""Times graphrun and PyTorch on one GPU, one after the other, and prints a table.

Both train in true float32 on random uint8 images from pinned host memory, and read every step's
loss. "Overlapped" reads it while the next step runs; "waiting" reads it before starting the next.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import product

import torch
from torch import nn

ROWS = 61440
MODELS = ["mnist_mlp", "fashion_cnn", "wide_cnn"]
Times = dict[str, float]


def layers(model: str) -> list[nn.Module]:
    def block(inputs: int, filters: int, size: int, padding: int) -> list[nn.Module]:
        # Pooling first gives the same values, and leaves ReLU a quarter of the work.
        return [nn.Conv2d(inputs, filters, size, padding=padding), nn.MaxPool2d(2), nn.ReLU(True)]

    if model == "mnist_mlp":
        hidden = [nn.Linear(784, 256), nn.Sigmoid(), nn.Linear(256, 128), nn.Sigmoid()]
        return [nn.Flatten(), *hidden, nn.Linear(128, 10)]
    if model == "fashion_cnn":
        head = [nn.Flatten(), nn.Linear(1600, 64), nn.ReLU(True), nn.Linear(64, 10)]
        return block(1, 32, 3, 0) + block(32, 64, 3, 0) + head
    head = [nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(True), nn.Dropout(0.4)]
    return block(1, 32, 5, 2) + block(32, 64, 5, 2) + head + [nn.Linear(1024, 10)]


@cache
def data() -> tuple[torch.Tensor, torch.Tensor]:
    images = torch.randint(256, (ROWS, 1, 28, 28), dtype=torch.uint8)
    return images.pin_memory(), torch.randint(10, (ROWS,)).pin_memory()


class Trainer:
    """Keeps two sets of buffers, so that a step's upload overlaps the step before it."""

    def __init__(
        self, model: str, batch: int, graphs: bool, channels_last: bool, fused: bool, compiled: bool
    ) -> None:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        self.net = nn.Sequential(*layers(model)).to("cuda", memory_format=layout)
        self.loss = torch.compile(self.plain_loss, dynamic=False) if compiled else self.plain_loss
        weights = self.net.parameters()
        form = {"fused": True} if fused else {"foreach": False}
        self.optimizer = (
            torch.optim.SGD(weights, 0.1, momentum=0.1, **form)
            if model == "mnist_mlp"
            else torch.optim.Adam(
                weights, 1e-4 if model == "wide_cnn" else 1e-3, capturable=graphs, **form
            )
        )
        images, labels = data()
        self.batches = list(zip(images.split(batch), labels.split(batch), strict=True))
        self.inputs = [[part.cuda() for part in self.batches[0]] for _ in range(2)]
        self.losses = [torch.zeros(()).pin_memory() for _ in range(2)]
        self.done = [torch.cuda.Event() for _ in range(2)]
        self.uploaded = torch.cuda.Event()
        self.compute = torch.cuda.current_stream()
        self.copy = torch.cuda.Stream()
        self.started = 0
        self.steps: list[Callable[[], None]] = [partial(self.step, slot) for slot in range(2)]
        if graphs:
            self.steps = [self.capture(step) for step in self.steps]

    def plain_loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(images / 255), labels)

    def step(self, slot: int) -> None:
        images, labels = self.inputs[slot]
        self.optimizer.zero_grad()
        loss = self.loss(images, labels)
        loss.backward()
        self.optimizer.step()
        self.losses[slot].copy_(loss.detach(), non_blocking=True)

    def capture(self, step: Callable[[], None]) -> Callable[[], None]:
        for _ in range(3):
            step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        replay: Callable[[], None] = graph.replay
        return replay

    def start(self, overlap: bool) -> int:
        slot = self.started % 2
        images, labels = self.batches[self.started % len(self.batches)]
        self.started += 1
        if overlap:
            torch.cuda.set_stream(self.copy)
        self.inputs[slot][0].copy_(images, non_blocking=True)
        self.inputs[slot][1].copy_(labels, non_blocking=True)
        if overlap:
            self.uploaded.record(self.copy)
            torch.cuda.set_stream(self.compute)
            self.compute.wait_event(self.uploaded)
        self.steps[slot]()
        self.done[slot].record(self.compute)
        return slot

    def finish(self, slot: int) -> float:
        self.done[slot].synchronize()
        return float(self.losses[slot])

    def waiting(self, steps: int) -> None:
        for _ in range(steps):
            self.finish(self.start(overlap=False))

    def overlapped(self, steps: int) -> None:
        oldest = self.start(overlap=True)
        for _ in range(steps - 1):
            newest = self.start(overlap=True)
            self.finish(oldest)
            oldest = newest
        self.finish(oldest)


def milliseconds_per_step(train: Callable[[int], None], seconds: float) -> float:
    """The median of five rounds, after a warm-up."""

    def timed(steps: int) -> float:
        start = time.perf_counter()
        train(steps)
        return (time.perf_counter() - start) / steps

    timed(5)
    steps = max(5, int(seconds / 5 / timed(5)))
    return statistics.median(timed(steps) for _ in range(5)) * 1e3


def time_torch(model: str, batch: int, graphs: bool, seconds: float) -> Times:
    """The best over the memory layouts, the optimizer's forms and, with graphs, torch.compile."""
    layouts = [False] if model == "mnist_mlp" else [False, True]
    # A fused optimizer fills few blocks, so with launches cheap, one per tensor may be faster.
    forms = [True, False] if graphs else [True]
    best: Times = {}
    ways = [*product(layouts, forms, [False]), *([(layouts[-1], True, True)] if graphs else [])]
    for channels_last, fused, compiled in ways:
        torch.compiler.reset()
        trainer = Trainer(model, batch, graphs, channels_last, fused, compiled)
        for name, train in [("overlapped", trainer.overlapped), ("waiting", trainer.waiting)]:
            taken = milliseconds_per_step(train, seconds)
            best[name] = min(taken, best.get(name, taken))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", help="the folder of the example graphs")
    parser.add_argument("command", nargs="+", help="starts time_graphrun")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batches", nargs="+", type=int, default=[128, 4096])
    parser.add_argument("--seconds", type=float, default=0.2, help="for each figure")
    args = parser.parse_args()
    if any(batch < 1 or ROWS % batch for batch in args.batches):
        parser.error(f"a batch must divide {ROWS}")

    cases = [(model, batch) for batch in args.batches for model in args.models]
    lines = "".join(f"{model}.pbtxt {batch} {args.seconds} gpu:0 1 4\n" for model, batch in cases)
    answers = subprocess.check_output(args.command, input=lines, text=True, cwd=args.graphs)

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; ms per step\n")
    print("| model | batch | loss read | graphrun | PyTorch eager | PyTorch graphs | speed-up |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for (model, batch), answer in zip(cases, answers.splitlines(), strict=True):
        ours = json.loads(answer)
        eager, graphed = (time_torch(model, batch, on, args.seconds) for on in (False, True))
        for way in ("overlapped", "waiting"):
            ratio = min(eager[way], graphed[way]) / ours[way]
            times = " | ".join(f"{side[way]:.3f}" for side in (ours, eager, graphed))
            print(f"| {model} | {batch} | {way} | {times} | {ratio:.2f}x |", flush=True)
    pageable = (f"{json.loads(answer)['pageable']:.3f}" for answer in answers.splitlines())
    print("\ngraphrun, overlapped, on data that is not pinned:", ", ".join(pageable))


if __name__ == "__main__":
    main()
