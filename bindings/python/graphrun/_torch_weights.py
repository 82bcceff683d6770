"""Copies trained weights back into the module that was exported."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray

from graphrun._core import InputError


def load_into(
    model: torch.nn.Module, weights: Mapping[str, NDArray[Any]], trained: set[str]
) -> None:
    tensors: dict[str, torch.Tensor] = dict(model.named_buffers(remove_duplicate=False))
    tensors.update(model.named_parameters(remove_duplicate=False))
    # The others are constants of the file, such as a plain attribute.
    weights = {name: value for name, value in weights.items() if name in tensors or name in trained}
    for name, value in weights.items():
        if name not in tensors:
            raise InputError(
                f"the module has no tensor {name!r}. It takes only the weights of a file that "
                "graphrun.export wrote from it, without new_head or lora; save_weights() saves any"
            )
        if tensors[name].shape != value.shape:
            shape = tuple(tensors[name].shape)
            raise InputError(f"{name!r} is {shape} in the module, but {value.shape} in the session")
    with torch.no_grad():
        for name, value in weights.items():
            tensors[name].copy_(torch.from_numpy(value))
