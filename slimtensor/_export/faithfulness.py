"""Refuses a module that its exported program cannot stand for."""

from typing import Any

import torch

from slimtensor._export.differences import difference
from slimtensor._export.eager import Eager, plain_attributes, restoring, run_in_turn
from slimtensor._export.randomness import arguments_of, calls_in, draws
from slimtensor.errors import InputError, UnsupportedError

_CALLS = 3


def _trains(node: Any) -> bool:
    given = arguments_of(node.target, node.args, node.kwargs)
    if "batch_norm" in node.target.name():
        return bool(given.get("training")) and given.get("running_mean") is not None
    has_dropout = "dropout" in node.target.name() or any(name.startswith("dropout") for name in given)
    return has_dropout and draws(node.target, node.args, node.kwargs)


def _differ(first: Any, second: Any) -> bool:
    pairs = zip(first.values(), second.values(), strict=False)
    return any(difference(a.values, b.values) for a, b in pairs if not (a.random or b.random))


def require_inference_mode(module: Any, program: Any, eager: Eager) -> None:
    """A module that is in eval mode may have left a part in training mode, as for Monte Carlo dropout."""
    if module is not program and not module.training:
        return
    trains = any(map(_trains, calls_in(program)))
    if module is not program and not trains:
        calls = [("", eager.example.varied() or eager.example.tensors)]
        with restoring([module]):
            try:
                before = run_in_turn({"": eager}, calls)
            except Exception:  # the caller's code refuses the varied example
                before = run_in_turn({"": eager}, calls := [("", eager.example.tensors)])
            for part in module.modules():  # eval() raises for a module that was exported before, as PT2E's are
                part.training = False
            trains = _differ(before[0], run_in_turn({"": eager}, calls)[0])
    if trains:
        raise InputError(
            "the module is in training mode, in which dropout or batch norm gives other results. Call its eval() "
            "before you export it, or give check=False to keep that mode"
        )


def require_no_hidden_state(eager: Eager) -> None:
    """Compiled code has the value that an attribute had when it was traced."""
    tensors, module = eager.example.tensors, eager.module
    with torch.no_grad(), torch.random.fork_rng([]), restoring([module]):
        before = plain_attributes(module)
        eager([tensor.clone() for tensor in tensors])
        changed = [name for name, text in plain_attributes(module).items() if before.get(name) != text]
    if not changed:
        return
    first = run_in_turn({"": eager}, [("", tensors)])[0]
    with torch.no_grad(), torch.random.fork_rng([]), restoring([module]):
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
        for _ in range(_CALLS):
            eager([tensor.clone() for tensor in tensors])
            for buffer, values in buffers:
                buffer.copy_(values)
            if _differ(first, run_in_turn({"": eager}, [("", tensors)])[0]):
                raise UnsupportedError(
                    f"the module keeps state in {', '.join(changed[:8])}, which compiled code cannot change. Make that "
                    "a buffer with register_buffer(), and change it in place"
                )
