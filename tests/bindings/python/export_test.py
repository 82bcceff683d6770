"""What graphrun.export writes and refuses. tests/onnx/training trains its files."""

import copy
import json
import sys
import tempfile
import unittest
from pathlib import Path

import graphrun

try:
    import onnx
    import onnxscript  # noqa: F401
    import torch
    from torch import Tensor, nn
except ImportError:
    sys.exit(77)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context: object, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return -gradient


class Adversary(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return Reversed.apply(super().forward(x))


class Hooked(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        y.register_hook(torch.neg)
        return y


class Export(unittest.TestCase):
    def export(self, model: nn.Module, example: object, **options: list) -> onnx.ModelProto:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            graphrun.export(model, example, path, **options)
            self.assertEqual(list(Path(folder).iterdir()), [path])
            return onnx.load(path)

    def test_records_what_is_frozen_and_leaves_the_model_alone(self) -> None:
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2).eval(), nn.BatchNorm1d(2))
        model[0].bias.requires_grad = False
        before = copy.deepcopy(model.state_dict())
        saved = self.export(model, torch.randn(1, 2))
        frozen = {note.key: note.value for note in saved.metadata_props}["graphrun.frozen"]
        self.assertEqual(
            json.loads(frozen),
            ["0.bias", "1.running_mean", "1.running_var", "1.num_batches_tracked"],
        )
        self.assertEqual([layer.training for layer in model], [True, False, True])
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        self.assertNotIn(__file__, str(saved))

    def test_names_inputs_and_frees_axes(self) -> None:
        saved = self.export(nn.Linear(2, 3), {"input": torch.randn(4, 5, 2)}, free_axes=[1])
        sizes = saved.graph.input[0].type.tensor_type.shape.dim
        self.assertEqual([size.dim_value for size in sizes], [0, 0, 2])
        self.assertEqual(
            (saved.graph.input[0].name, saved.graph.output[0].name), ("input", "output")
        )

    def test_names_follow_the_keys_of_the_example(self) -> None:
        example = {"input2": torch.randn(4, 3), "input1": torch.randn(4, 2)}
        saved = self.export(nn.Bilinear(2, 3, 1), example, input_names=["input1", "input2"])
        widths = {x.name: x.type.tensor_type.shape.dim[1].dim_value for x in saved.graph.input}
        self.assertEqual(widths, {"input1": 2, "input2": 3})
        with self.assertRaisesRegex(ValueError, "as another is"):
            self.export(nn.Bilinear(2, 3, 1), example, input_names=["input1", "other"])

    def test_refuses_what_a_file_cannot_hold(self) -> None:
        for model, cause in [
            (Adversary(2, 2), "Reversed has a gradient of its own"),
            (Hooked(2, 2), "a hook"),
            (nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2)), "updates the buffer"),
            (nn.BatchNorm1d(2, momentum=None), "momentum=None"),
            (nn.InstanceNorm1d(2, track_running_stats=True), "running statistics"),
        ]:
            with self.assertRaisesRegex(ValueError, cause):
                self.export(model, torch.randn(3, 2, 2))


if __name__ == "__main__":
    unittest.main()
