"""Calls PyTorch's ONNX exporter in the one way that keeps what training needs."""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

FROZEN_KEY = "graphrun.frozen"


class _Tracing(TorchFunctionMode):
    """Spells `no_grad()` as `detach()`, which the exporter does note, and collects what is lost."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[str] = []
        self.output_count = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        # The tracer cannot follow `.data`.
        if func == Tensor.data.__get__:
            func = Tensor.detach
        if func == Tensor.register_hook:
            self.losses.append("a hook changes the gradient of a tensor")
        result = func(*args, **(kwargs or {}))
        if torch.is_grad_enabled():
            return result
        if args and isinstance(result, Tensor) and result is args[0]:
            name = getattr(func, "__name__", "")
            if result.requires_grad and name.endswith("_"):
                self.losses.append(f"{name}() under no_grad() changes a tensor that has a gradient")
            return result
        return tree_map_only(Tensor, lambda x: x.detach() if x.is_floating_point() else x, result)

    def find_custom_gradients(self, outputs: object) -> None:
        waiting = [x.grad_fn for x in tree_leaves(outputs) if isinstance(x, Tensor)]
        seen = set()
        while waiting:
            node = waiting.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            # PyTorch traces its own loops and branches as such functions.
            home = getattr(node, "_forward_cls", type(node)).__module__
            is_own = home.startswith("torch._higher_order_ops")
            if isinstance(node, torch.autograd.function.BackwardCFunction) and not is_own:
                name = type(node).__name__.removesuffix("Backward")
                self.losses.append(f"the autograd.Function {name} has a gradient of its own")
            waiting += [earlier for earlier, _ in node.next_functions]


@contextmanager
def _traced(model: nn.Module) -> Iterator[_Tracing]:
    """Hooks, and no wrapper, so that the parameters keep their names."""
    tracing = _Tracing()

    def enter(module: nn.Module, args: object) -> None:
        tracing.__enter__()

    def leave(module: nn.Module, args: object, result: object) -> object:
        tracing.__exit__(None, None, None)
        result = getattr(result, "logits", result)
        tracing.find_custom_gradients(result)
        tracing.output_count = len(tree_leaves(result))
        return result

    with (
        model.register_forward_pre_hook(enter),
        model.register_forward_hook(leave, always_call=True),
        torch.enable_grad(),
    ):
        yield tracing


@contextmanager
def _prepared(model: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
        # The file has the same node in both modes, and some versions fail on the update.
        for module in model.modules():
            if isinstance(module, _BatchNorm) and module.training:
                module.training = False
                undo.callback(setattr, module, "training", True)
        # Its fused inference kernel has no ONNX form.
        mha = torch.backends.mha
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        # A cache of keys and values, as `transformers` keeps, is no tensor.
        config = getattr(model, "config", None)
        if config is not None and getattr(config, "use_cache", False):
            config.use_cache = False
            undo.callback(setattr, config, "use_cache", True)
        yield


def _frozen_names(model: nn.Module) -> list[str]:
    parameters = model.named_parameters(remove_duplicate=False)
    names = [name for name, parameter in parameters if not parameter.requires_grad]
    # A model that is wholly in evaluation mode, as it is when loaded, says nothing about its norms.
    if any(module.training for module in model.modules()):
        for path, module in model.named_modules(remove_duplicate=False):
            if isinstance(module, _BatchNorm) and not module.training:
                names += [name for name, _ in module.named_buffers(path, recurse=False)]
    return names


def _check_modules(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if isinstance(module, _InstanceNorm) and module.track_running_stats:
            _refuse(f"the instance norm '{name}' tracks running statistics")
        if (
            isinstance(module, _BatchNorm)
            and module.track_running_stats
            and module.momentum is None
        ):
            _refuse(f"the batch norm '{name}' has momentum=None")
        if isinstance(module, (nn.AlphaDropout, nn.FeatureAlphaDropout)) and module.training:
            _refuse(f"the alpha dropout '{name}' would act in evaluation too")
        if isinstance(module, nn.Embedding) and module.max_norm is not None:
            _refuse(f"the embedding '{name}' has a max_norm")
    has_dropout = any(isinstance(module, _DropoutNd) and module.p > 0 for module in model.modules())
    if has_dropout and not any(module.training for module in model.modules()):
        warnings.warn(
            "The model is in evaluation mode, so the file has no dropout. "
            "Call model.train() first to keep it.",
            stacklevel=4,
        )


def _refuse(cause: str) -> None:
    raise ValueError(f"An ONNX file cannot train as this model does: {cause}. Change that first.")


def _arguments(
    example: object, names: Sequence[str] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        # The exporter deals the names out in the order of the keys.
        keys = list(names) if names and set(names) == set(example) else list(example)
        for key, name in zip(keys, names or ()):
            if name != key and name in example:
                raise ValueError(
                    f"input_names would call the argument {key!r} {name!r}, as another is."
                )
        return (), {key: example[key] for key in keys}
    return (tuple(example) if isinstance(example, Sequence) else (example,)), {}


def export_module(
    model: nn.Module,
    example: object,
    path: str | os.PathLike[str],
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    free_axes: Sequence[int],
) -> None:
    _check_modules(model)
    arguments = _arguments(example, input_names)
    batches = [x for x in tree_leaves(arguments) if isinstance(x, Tensor) and x.dim() > 0]
    if not batches:
        raise ValueError("The example needs a tensor whose first axis is the batch.")
    rows = len(batches[0])
    shapes = torch.export.ShapesCollection()

    def freed(x: Tensor) -> Tensor:
        if x.dim() == 0 or len(x) != rows:
            return x
        # The tracer takes a size of 1 for a constant, and one tensor given twice for one input.
        x = (torch.cat([x, x]) if rows == 1 else x.clone()).detach()
        shapes[x] = {axis: torch.export.Dim.DYNAMIC for axis in (0, *free_axes) if axis < x.dim()}
        return x

    args, kwargs = tree_map_only(Tensor, freed, arguments)
    frozen = _frozen_names(model)
    with _prepared(model), _traced(model) as tracing:
        program = torch.onnx.export(
            model,
            args,
            kwargs=kwargs,
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes=shapes.dynamic_shapes(model, args, kwargs),
            dynamo=True,
            # The optimizer folds norms into convolutions, and merges parameters that start equal.
            optimize=False,
            verbose=False,
        )
    assert program is not None
    if tracing.losses:
        _refuse(tracing.losses[0])
    buffers = dict(model.named_buffers(remove_duplicate=False))
    for name in program.exported_program.graph_signature.buffers_to_mutate.values():
        if buffers[name].is_floating_point():
            _refuse(f"forward() updates the buffer '{name}'")
    if output_names is None and tracing.output_count == 1:
        program.model.graph.outputs[0].name = "output"
    for node in program.model.graph:
        # The paths and lines of the user's code.
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    program.model.metadata_props[FROZEN_KEY] = json.dumps(frozen)
    program.save(path, external_data=False)
