"""Holds the installed Python package against PyTorch.

Usage: python tests/peers/python_with_torch.py [MODULE...]
It first imports the modules in the order given, such as `tensorflow graphrun._core onnx`, to show
that their libraries do not clash.
"""

import copy
import importlib
import sys
import tempfile
from pathlib import Path

for name in sys.argv[1:]:
    importlib.import_module(name)

import graphrun  # noqa: E402
import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 8)
        self.norm = nn.BatchNorm1d(8)
        self.head = nn.Linear(8, 7)
        self.head.weight = self.table.weight
        self.gains = torch.rand(8)
        self.head.bias.requires_grad = False

    def forward(self, ids):
        return self.head(self.norm(self.table(ids).mean(1)) * self.gains)


def check(model, x, path):
    labels = torch.randint(5, (len(x),))
    loader = DataLoader(TensorDataset(x, labels), batch_size=16, num_workers=1)
    graphrun.export(model, (x[:2],), path)
    session = graphrun.Session(path, towers=3, loss="cross-entropy", optimizer="sgd", lr=0.1)
    session.fit(loader, epochs=2)

    expected = copy.deepcopy(model)
    optimizer = torch.optim.SGD(expected.parameters(), lr=0.1)
    for inputs, targets in [*loader, *loader]:
        optimizer.zero_grad()
        nn.functional.cross_entropy(expected(inputs), targets).backward()
        optimizer.step()
    session.load_into(model)
    for name, value in expected.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(model.state_dict()[name], value, rtol=1e-4, atol=1e-5)
    (output,) = session.run(x.requires_grad_() if x.is_floating_point() else x).values()
    torch.testing.assert_close(torch.from_numpy(output), model.eval()(x), rtol=1e-4, atol=1e-5)


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)]
    images = torch.randn(40, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    check(nn.Sequential(*layers), images, Path(folder) / "images.onnx")
    check(Tied(), torch.randint(7, (40, 3)), Path(folder) / "tied.onnx")
if "tensorflow" in sys.modules:
    tf = sys.modules["tensorflow"]
    assert tf.nn.conv2d(tf.ones([1, 3, 3, 8]), tf.ones([3, 3, 8, 1]), 1, "VALID").numpy() == 72
print("it follows PyTorch")
