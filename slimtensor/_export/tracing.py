"""From what the caller gave to an exported program, with advice where torch's own error is obscure."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import CustomObjArgument, InputKind, SymIntArgument
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from slimtensor._export.eager import restoring
from slimtensor._export.example import Example
from slimtensor.errors import InputError, UnsupportedError

_PLAIN = (type(None), bool, int, float, str, torch.Tensor)


class Traced(NamedTuple):
    module: Any  # the caller's, which may be the program
    program: Any
    example: Example
    least_sizes: dict[str, int]  # of each named Dim. The program forgets a 1 for one that is only in expressions


class _DefaultGenerator(TorchFunctionMode):  # type: ignore[misc]
    """torch cannot trace a draw of a dynamic size that spells out generator=None."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **{k: v for k, v in (kwargs or {}).items() if k != "generator" or v is not None})


def _export(module: Any, example: Example, dynamic_shapes: Any) -> Any:
    """Tracing may write to its inputs, and takes one tensor that is given twice for one input."""
    try:
        with restoring([module]), _DefaultGenerator():
            return torch.export.export(module, *example.with_tensors(example.copies()), dynamic_shapes=dynamic_shapes)
    except Exception as error:
        args, kwargs = example.with_tensors(example.copies())
        with torch.no_grad(), restoring([module]):
            leaves = pytree.tree_leaves(module(*args, **kwargs))
        if odd := [type(leaf).__name__ for leaf in leaves if not isinstance(leaf, _PLAIN)]:
            raise UnsupportedError(
                f"the module returns a {odd[0]}, and a package can return only tensors. For a transformers model, give "
                "use_cache=False, or use slimtensor.hf.export(), which keeps the cache inside the package"
            ) from error
        raise


def trace(module: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> Traced:
    if args is not None and not isinstance(args, (tuple, list)):
        advice = "; for a mapping, give () and kwargs=dict(batch)" * isinstance(args, Mapping)
        raise InputError(f"args must be a tuple of example inputs, as (x,); got {type(args).__name__}{advice}")
    given = tuple(args or ()), dict(kwargs or {})
    if isinstance(program := module, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InputError("an ExportedProgram has its dynamic shapes already; give them to torch.export.export")
        if program.example_inputs is None:
            program.example_inputs = given
        given = program.example_inputs if args is None and kwargs is None else given
    elif isinstance(module, torch.nn.Module):
        program = _export(module, Example(*given), dynamic_shapes)
    else:
        raise InputError(f"export() takes a torch.nn.Module or an ExportedProgram, got {type(module).__name__}")
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT and isinstance(spec.arg, SymIntArgument):
            raise UnsupportedError(
                f"only tensors can be dynamic, and {spec.arg.name} is an int. Pass it as a 0-d tensor, and call its "
                "item() in the module where a size is needed"
            )
        if spec.kind == InputKind.USER_INPUT and isinstance(spec.arg, CustomObjArgument):
            raise UnsupportedError(
                f"the argument {spec.arg.name} would be baked in, and a package cannot record its value. "
                "Pass a number or a string in its place, or keep it in the module"
            )
    dims = (getattr(leaf, "root", leaf) for leaf in pytree.tree_leaves(dynamic_shapes))
    least = {dim.__name__: dim.min for dim in dims if isinstance(dim, torch.export.Dim)}
    return Traced(module, program, Example(*given, program.call_spec.in_spec), least)
