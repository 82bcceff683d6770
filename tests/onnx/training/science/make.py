"""Writes the models and data of this folder, and in losses.json what PyTorch makes of them.

Each run of losses.json is named by its command line, which follows `graphrun train`.
It needs the graphrun package on its path.
"""

import copy
import json
from pathlib import Path

import graphrun
import torch
from safetensors.torch import save_file
from torch import nn, optim
from torch.nn import functional

FOLDER = Path(__file__).parent
ROWS = 6
STEPS = 4


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(6, 4, batch_first=True)
        self.mix = nn.Parameter(torch.randn(4, 6))
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        h = torch.einsum("btf,fg->btg", self.gru(self.lstm(x)[0])[0], self.mix)
        segments = (x[:, :, :1] > 0).long().expand_as(h)
        h = torch.zeros_like(h[:, :2]).scatter_add(1, segments, h)
        return self.head(h.topk(2, dim=2).values.flatten(1))


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3, padding=1)
        self.place = nn.Linear(20, 6)
        self.head = nn.Linear(21, 3)

    def forward(self, x):
        h = functional.mish(self.conv(x[:, None])).clone()
        h[:, 0] = 0
        grid = functional.affine_grid(self.place(x.flatten(1)).view(-1, 2, 3), h.shape, False)
        h = functional.grid_sample(h, grid, align_corners=False)
        h = functional.interpolate(functional.pixel_shuffle(h, 2), (3, 7), mode="bicubic")
        return self.head(h.flatten(1))


class Fourier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Linear(4, 8)
        self.modes = nn.Parameter(torch.randn(5, 2))
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        spectrum = torch.view_as_real(torch.fft.rfft(self.lift(x))) * self.modes
        h = torch.fft.irfft(torch.view_as_complex(spectrum)).atan()
        volume = torch.linalg.det(h[:, :4, :4])
        return self.head(torch.cat([h.mean(2), volume[:, None]], 1))


class Masked(nn.Module):
    """Computes its own loss, over the elements that a mask picks."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x)[x > 0].square().mean()


class Dropping(nn.Module):
    """Drops channels, and then whole rows as the stochastic depth of `transformers` does."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))
        self.channels = nn.Dropout2d(0.5)

    def forward(self, x):
        kept = (0.75 + torch.rand(x.shape[0], 1, 1, 1)).floor()
        return self.channels(x[:, :, None] * self.scale).div(0.75) * kept


def export(name, model, x):
    path = FOLDER / f"{name}.onnx"
    if "script" in name:
        axes = {"x": {0: "batch"}, "y": {0: "batch"}}
        torch.onnx.export(
            model,
            (x,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes=axes,
            dynamo=False,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.TRAINING,
        )
        return
    graphrun.export(model, x, path, input_names=["x"])


def train(model, x, loss_of, make_optimizer=lambda weights: optim.SGD(weights, 0.1)):
    model = copy.deepcopy(model).double()
    optimizer = make_optimizer(model.parameters())

    def evaluate():
        optimizer.zero_grad()
        loss = loss_of(model(x.double()))
        loss.backward()
        return loss

    return [optimizer.step(evaluate).item() for _ in range(STEPS)]


def main():
    torch.manual_seed(0)
    x, classes, shares = torch.randn(ROWS, 5, 4), torch.randint(3, (ROWS,)), torch.rand(ROWS, 3)
    save_file({"x": x, "labels": classes}, FOLDER / "classes.safetensors")
    save_file({"x": x, "labels": shares}, FOLDER / "shares.safetensors")
    sgd = "--optimizer sgd --lr 0.1"
    of_classes = f"--data classes.safetensors --loss cross-entropy {sgd}"
    runs = {}
    recurrent = Recurrent()
    models = {
        "recurrent": recurrent,
        "recurrent_script": recurrent,
        "images": Images(),
        "fourier": Fourier(),
    }
    for name, model in models.items():
        export(name, model, x)
        runs[f"{name}.onnx {of_classes}"] = train(
            model, x, lambda y: functional.cross_entropy(y, classes)
        )
    export("dropping", Dropping(), x)
    masked = Masked()
    export("masked", masked, x)
    runs[f"masked.onnx --data classes.safetensors --loss output {sgd}"] = train(
        masked, x, lambda y: y
    )

    dense = nn.Sequential(nn.Flatten(), nn.Linear(20, 2), nn.Tanh(), nn.Linear(2, 3)).double()
    dense[3].weight.data *= 4
    export("dense_script", dense, x.double())
    export("sigmoid_script", nn.Sequential(dense, nn.Sigmoid()), x.double())
    targets = shares.double()
    weights = torch.tensor([0.5, 1, 4], dtype=torch.float64)
    runs[f"dense_script.onnx {of_classes} --class-weights 0.5,1,4 --label-smoothing 0.2"] = train(
        dense, x, lambda y: functional.cross_entropy(y, classes, weights, label_smoothing=0.2)
    )
    for name, flag, loss in [
        ("dense", "bce", functional.binary_cross_entropy_with_logits),
        ("sigmoid", "bce", functional.binary_cross_entropy_with_logits),
        ("dense", "l1", functional.l1_loss),
        ("dense", "huber", functional.huber_loss),
    ]:
        line = f"{name}_script.onnx --data shares.safetensors --loss {flag} {sgd}"
        runs[line] = train(dense, x, lambda y, loss=loss: loss(y, targets))
    runs["dense_script.onnx --data shares.safetensors --loss mse --optimizer lbfgs --history 7"] = (
        train(
            dense,
            x,
            lambda y: functional.mse_loss(y, targets),
            lambda weights: optim.LBFGS(weights, history_size=7, line_search_fn="strong_wolfe"),
        )
    )
    lines = [f"  {json.dumps(line)}:\n    {losses}" for line, losses in runs.items()]
    (FOLDER / "losses.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
