"""Times graphrun and PyTorch on one GPU for a large model, one after the other.

PyTorch gets the best of torch.compile and eager mode, each with a fused optimizer and with or
without a CUDA graph of the whole step. Its batch stays on the GPU, while graphrun uploads each one.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from compare import milliseconds_per_step
from torch import Tensor, nn

Loss = Callable[[], Tensor]


@dataclass
class Case:
    graph: str
    batch: int
    target: float
    make: Callable[[int, str], tuple[Loss, torch.optim.Optimizer]]
    bf16: bool = True


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.LayerNorm(768), nn.Linear(768, 3 * 768))
        self.out = nn.Linear(768, 768)
        layers = [nn.LayerNorm(768), nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768)]
        self.mlp = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.mix(x).unflatten(-1, (3, 12, 64)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def gpt2(batch: int, device: str) -> tuple[Loss, torch.optim.Optimizer]:
    words, places = nn.Embedding(50257, 768), nn.Embedding(1024, 768)
    body = nn.Sequential(*(Block() for _ in range(12)), nn.LayerNorm(768))
    net = nn.ModuleList([words, places, body]).to(device)
    for table in (words, places):
        nn.init.normal_(table.weight, std=0.02)
    tokens, following = torch.randint(50257, (2, batch, 1024), device=device)

    def loss() -> Tensor:
        logits = body(words(tokens) + places.weight) @ words.weight.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), following.flatten())

    return loss, torch.optim.AdamW(net.parameters(), 1e-4, fused=True, capturable=device == "cuda")


def normed_conv(channels: int, out: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(channels, out, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normed_conv(channels, width, 1),
            nn.ReLU(inplace=True),
            normed_conv(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normed_conv(width, 4 * width, 1),
        )
        fits = channels == 4 * width
        self.skip = nn.Identity() if fits else normed_conv(channels, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.skip(x)).relu_()


def resnet50(batch: int, device: str) -> tuple[Loss, torch.optim.Optimizer]:
    net = nn.Sequential(normed_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    channels = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            net.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)])
    net.to(device, memory_format=torch.channels_last)
    images = torch.randint(256, (batch, 224, 224, 3), dtype=torch.uint8, device=device)
    labels = torch.randint(1000, (batch,), device=device)

    def loss() -> Tensor:
        return nn.functional.cross_entropy(net(images.permute(0, 3, 1, 2) / 255), labels)

    return loss, torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, fused=True)


def pinn(batch: int, device: str) -> tuple[Loss, torch.optim.Optimizer]:
    """As examples/burgers_pinn.cc. torch.compile takes second derivatives only from torch.func."""
    layers = [part for n in (2, 64, 64, 64) for part in (nn.Linear(n, 64), nn.Tanh())]
    net = nn.Sequential(*layers, nn.Linear(64, 1)).to(device)
    x, t = torch.rand(2, batch, device=device)
    ones = torch.ones_like(x)

    def u(x: Tensor, t: Tensor) -> Tensor:
        return net(torch.stack([x, t], 1))[:, 0] * (1 - x**2) * t - torch.sin(math.pi * x)

    def with_slope(x: Tensor) -> tuple[Tensor, ...]:
        return torch.func.jvp(lambda x: u(x, t), (x,), (ones,))

    def loss() -> Tensor:
        (value, u_x), (_, u_xx) = torch.func.jvp(with_slope, (x,), (ones,))
        u_t = torch.func.jvp(lambda t: u(x, t), (t,), (ones,))[1]
        return (u_t + value * u_x - 0.02 * u_xx).square().mean()

    return loss, torch.optim.Adam(net.parameters(), 0.005, fused=True, capturable=device == "cuda")


CASES = {
    "gpt2": Case("gpt2", 16, 1.1, gpt2),
    "resnet50": Case("resnet50", 256, 1.1, resnet50),
    "pinn": Case("burgers_float32.pb", 4096, 3, pinn, bf16=False),
}


def time_torch(case: Case, compiled: bool, device: str, seconds: float) -> float:
    loss, optimizer = case.make(case.batch, device)
    if compiled:
        loss = torch.compile(loss)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=case.bf16, cache_enabled=False):
            value = loss()
        value.backward()
        optimizer.step()

    def timed(one: Callable[[], None]) -> float:
        def train(steps: int) -> None:
            for _ in range(steps):
                one()
            torch.get_device_module(device).synchronize()

        return milliseconds_per_step(train, seconds)

    plain = timed(step)
    if device != "cuda":
        return plain
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return min(plain, timed(graph.replay))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("command", nargs="+", help="starts time_graphrun")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    args = parser.parse_args()
    case = CASES[args.model]
    case.batch = args.batch or case.batch

    devices = "gpu:0" if args.device == "cuda" else "cpu:0"
    line = f"{case.graph} {case.batch} {args.seconds} {devices} 1 4\n"
    ours = json.loads(subprocess.check_output(args.command, input=line, text=True))["overlapped"]
    print(f"graphrun: {ours:.3f} ms", flush=True)

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if args.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())
    times = []
    for compiled in (False, True):
        way = "torch.compile" if compiled else "eager"
        try:
            times.append(time_torch(case, compiled, args.device, args.seconds))
            print(f"PyTorch {torch.__version__}, {way}: {times[-1]:.3f} ms", flush=True)
        except RuntimeError as error:
            print(f"PyTorch, {way}, failed: {error}", flush=True)
    if not times:
        sys.exit("there is no time to compare with")
    print(
        "\n| model | batch | graphrun, ms | PyTorch, ms | speed-up | target |\n|---|--:|--:|--:|--:|--:|"
    )
    cells = f"{ours:.3f} | {min(times):.3f} | {min(times) / ours:.2f}x | {case.target}x"
    print(f"| {args.model} | {case.batch} | {cells} |")


if __name__ == "__main__":
    main()
