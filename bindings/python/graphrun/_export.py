"""Writes a PyTorch model as ONNX, ready for training."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def export(
    model: "torch.nn.Module",
    example: "torch.Tensor | Sequence[Any] | Mapping[str, Any]",
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    free_axes: Sequence[int] = (),
) -> None:
    """Writes `model` so that graphrun trains what PyTorch would, and leaves the model as it was.

    The file has a free batch size, and records `requires_grad`, `no_grad()` and which norms and
    dropouts are in training mode.

    Args:
        model: The module, in the modes in which it is to train.
        example: One batch of its arguments, by position or by name. One row will do.
        path: The `.onnx` file. Beyond 2 GiB the weights go to a `.data` file beside it.
        input_names: By default the names of the arguments of `forward`.
        output_names: By default "output", if there is only one. Of a result that has `logits`, as
            those of `transformers` do, only they are exported.
        free_axes: Axes of the inputs, besides the batch, whose size may change: `[1]` for the
            length of a text.

    Raises:
        ValueError: The model does something in training that ONNX cannot hold.
    """
    # Only now, so that the package imports without PyTorch.
    from graphrun._torch_export import export_module

    export_module(model, example, path, input_names, output_names, free_axes)
