"""Compares the analog layers with IBM's aihwkit, on the CPU. Not run by CI.

Its parts:

    layers    outputs, gradients and three training steps of one layer without noise
    accuracy  test accuracy of analog_mlp after some epochs from the same weights
    drift     accuracy against time since programming, for the same trained weights
    speed     the time of a training step, beside that of mnist_mlp

Needs aihwkit 1.1.0, the torch that its wheel was built for (2.10), scipy and safetensors.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from aihwkit.nn import AnalogLinear, AnalogSequential
from aihwkit.optim import AnalogSGD
from aihwkit.simulator import configs
from aihwkit.simulator.tiles import InferenceTile
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
ANALOG_MLP = ROOT / "examples/graphs/analog_mlp.pbtxt"
START = ROOT / "tests/reference/mnist_mlp.start.safetensors"
BATCH = 128

Tensors = dict[str, torch.Tensor]

# The same as in analog_layers.cc.
LAYERS: dict[str, dict[str, Any]] = {
    "default": {},
    "perfect": {"forward.is_perfect": True},
    "unmanaged": {
        "forward.noise_management": configs.NoiseManagementType.NONE,
        "forward.bound_management": configs.BoundManagementType.NONE,
    },
    "coarse": {
        "forward.inp_res": 30,
        "forward.out_bound": 5,
        "forward.out_scale": 2,
        "forward.nm_thres": 0.8,
    },
    "scaled": {
        "mapping.max_input_size": 256,
        "mapping.weight_scaling_omega": 0.6,
        "clip.type": configs.WeightClipType.FIXED_VALUE,
        "clip.fixed_value": 0.5,
    },
    "columnwise": {
        "mapping.weight_scaling_omega": 1,
        "mapping.weight_scaling_columnwise": True,
        "clip.type": configs.WeightClipType.LAYER_GAUSSIAN,
        "clip.sigma": 2,
    },
    "discretized": {
        "clip.type": configs.WeightClipType.AVERAGE_CHANNEL_MAX,
        "modifier.type": configs.WeightModifierType.DISCRETIZE,
        "modifier.res": 0.1,
    },
}


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.programs = options.build.resolve() / "bin"

    def graphrun(self, *words: object) -> list[dict[str, Any]]:
        """Runs a command on the CPU, and returns its JSON lines."""
        command = [str(self.programs / "graphrun"), *map(str, words), "--devices", "cpu:0"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    def images(self, split: str) -> tuple[torch.Tensor, torch.Tensor]:
        def read(name: str, header: int) -> torch.Tensor:
            content = gzip.decompress((self.options.data / f"{split}-{name}-ubyte.gz").read_bytes())
            return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)

        return read("images-idx3", 16).view(-1, 784) / 255, read("labels-idx1", 8).long()

    def layers(self) -> None:
        subprocess.run([self.programs / "analog_layers"], cwd=self.folder, check=True)
        weights = {"a/kernel": 0.2 * torch.randn(601, 530), "a/bias": torch.randn(530)}
        # Rows of all sizes, of which about half saturate a tile, and one of zeros.
        x = torch.rand(64, 601) ** torch.linspace(0.2, 6, 64)[:, None] * torch.rand(64, 1) * 3
        x[5] = 0
        weights["a/kernel"][:, ::7] += 0.1
        data = {"x": x, "target": torch.randn(64, 530)}
        save_file(weights, self.folder / "w.safetensors")
        save_file(data, self.folder / "data.safetensors")
        for key, value in data.items():
            save_file({key: value}, self.folder / f"{key}.safetensors")

        print("layer: share of y that differs; error of y, dx, dw and three steps' move, by norm")
        for name, settings in LAYERS.items():
            model = [f"{name}.pb", "--weights", "w.safetensors"]
            feeds = [word for key in data for word in ("--feed", f"{key}={key}.safetensors")]
            self.graphrun("run", *model, *feeds, "--out", "out.safetensors")
            training = ["--data", "data.safetensors", "--steps", 3, "--save", "end.safetensors"]
            self.graphrun("train", *model, *training)
            ours = load_file(self.folder / "out.safetensors")
            end = load_file(self.folder / "end.safetensors")
            ours["move"] = end["a/kernel"] - weights["a/kernel"]
            theirs = run_layer(settings, weights, data)
            differs = (~torch.isclose(ours["y"], theirs["y"], rtol=1e-5, atol=1e-4)).float().mean()
            errors = [(ours[key] - value).norm() / value.norm() for key, value in theirs.items()]
            print(f"  {name:12} {differs:.5f}  " + "  ".join(f"{error:.1e}" for error in errors))

    def train(self, *more: object) -> list[dict[str, Any]]:
        recipe = ["--weights", START, "--epochs", self.options.epochs, "--json"]
        return self.graphrun("train", ANALOG_MLP, "--data", self.options.data, *recipe, *more)

    def accuracy(self) -> None:
        evaluations = [line for line in self.train("--no-shuffle") if line["event"] == "eval"]
        model = network(load_file(START))
        optimizer = AnalogSGD(model.parameters(), lr=0.1, momentum=0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=10, gamma=0.5)
        (x, labels), test = self.images("train"), self.images("t10k")
        print("epoch: test accuracy of graphrun, of aihwkit")
        for epoch, ours in enumerate(evaluations, 1):
            model.train()
            for batch in zip(x.split(BATCH), labels.split(BATCH), strict=True):
                step(model, optimizer, *batch)
            schedule.step()
            theirs = score(model, *test)
            print(f"  {epoch:2}  {ours['metrics']['accuracy']['value']:.4f}  {theirs:.4f}")

    def drift(self) -> None:
        weights = self.options.weights
        if weights is None:
            weights = self.folder / "trained.safetensors"
            self.train("--save", weights)
        count = self.options.programmings
        flags = ["--weights", weights.resolve(), "--drift", "--programmings", count, "--json"]
        flags += ["--drift-times", self.options.drift_times]
        points = self.graphrun("eval", ANALOG_MLP, "--eval-data", self.options.data, *flags)
        model, test = network(load_file(weights)).eval(), self.images("t10k")
        scores: list[list[float]] = [[] for _ in points]
        for _ in range(count):
            model.program_analog_weights()
            for point, column in zip(points, scores, strict=True):
                model.drift_analog_weights(point["seconds"])
                column.append(score(model, *test))
        print(f"seconds: accuracy and deviation over {count} programmings of graphrun, of aihwkit")
        for point, column in zip(points, scores, strict=True):
            ours = point["metrics"]["accuracy"]
            print(
                f"  {point['seconds']:9}  {ours['value']:.4f} {ours['stddev']:.4f}"
                f"  {statistics.mean(column):.4f} {statistics.stdev(column):.4f}"
            )

    def speed(self) -> None:
        weights = (self.options.weights or START).resolve()
        x, labels = self.images("t10k")
        batches = list(zip(x.split(BATCH), labels.split(BATCH), strict=True))[:20]

        def ours(graph: Path) -> float:
            flags = ["--data", self.options.data, "--weights", weights, "--seconds", 1, "--json"]
            return float(self.graphrun("bench", graph, *flags)[0]["ms_per_step"])

        def theirs(threads: int) -> float:
            torch.set_num_threads(threads)
            model = network(load_file(weights))
            optimizer = AnalogSGD(model.parameters(), lr=0.1, momentum=0.1)
            times = []
            for batch in batches:
                start = time.perf_counter()
                step(model, optimizer, *batch)
                times.append(1000 * (time.perf_counter() - start))
            return statistics.median(times)

        cores = torch.get_num_threads()
        plain_mlp = ANALOG_MLP.with_stem("mnist_mlp")
        rounds = [
            (ours(plain_mlp), ours(ANALOG_MLP), min(theirs(1), theirs(cores))) for _ in range(3)
        ]
        plain, analog, peer = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"ms per step: mnist_mlp {plain:.2f}, analog_mlp {analog:.2f}, aihwkit {peer:.2f}")
        print(f"  {analog / plain:.2f} times the plain step, {peer / analog:.1f} times as fast")


def run_layer(settings: dict[str, Any], weights: Tensors, data: Tensors) -> Tensors:
    config = configs.InferenceRPUConfig()
    config.forward.out_noise = 0
    for path, value in settings.items():
        group, name = path.split(".")
        setattr(getattr(config, group), name, value)
    layer = AnalogLinear(601, 530, rpu_config=config)
    layer.set_weights(weights["a/kernel"].T.contiguous(), weights["a/bias"].clone())
    optimizer = AnalogSGD(layer.parameters(), lr=1e-4, momentum=0.5)
    results = {}
    for number in range(3):
        optimizer.zero_grad()
        x = data["x"].clone().requires_grad_()
        y = layer(x)
        ((y - data["target"]).square().sum() / 2).backward()
        if number == 0:
            rows = [torch.cat(list(map(tile_gradient, row))) for row in layer.analog_module.array]
            results = {"y": y.detach(), "dx": x.grad, "dw": torch.cat(rows, 1).T}
        optimizer.step()
    return results | {"move": layer.get_weights()[0].T - weights["a/kernel"]}


def tile_gradient(tile: InferenceTile) -> torch.Tensor:
    """In the layer's units: a tile holds its weights and their gradient divided by its scale."""
    scales = tile.get_scales()
    return tile.shared_weights.grad * (1 if scales is None else scales[:, None])


def network(weights: Tensors) -> AnalogSequential:
    layers = []
    for name in ("dense1", "dense2", "dense3"):
        kernel = weights[f"{name}/kernel"]
        layer = AnalogLinear(*kernel.shape, rpu_config=configs.InferenceRPUConfig())
        layer.set_weights(kernel.T.contiguous(), weights[f"{name}/bias"])
        layers += [layer, torch.nn.Sigmoid()]
    return AnalogSequential(*layers[:-1])


def step(
    model: AnalogSequential, optimizer: AnalogSGD, x: torch.Tensor, labels: torch.Tensor
) -> None:
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), labels).backward()
    optimizer.step()


def score(model: AnalogSequential, x: torch.Tensor, labels: torch.Tensor) -> float:
    with torch.no_grad():
        return float((model.eval()(x).argmax(1) == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=["layers", "accuracy", "drift", "speed"])
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--programmings", type=int, default=10)
    parser.add_argument("--drift-times", default="1s,1min,1h,1d,30d,1y")
    parser.add_argument("--weights", type=Path, help="trained weights, for drift and speed")
    options = parser.parse_args()
    options.data = options.data.resolve()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            getattr(Comparison(options, Path(folder)), part)()


if __name__ == "__main__":
    main()
