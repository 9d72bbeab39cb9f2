"""Holds a package from export() to eager mode."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

import slimtensor as st


def enlivened(module, x):
    """In eval mode, with weights under which the input still shows in the result, as it does in a trained model."""
    with torch.no_grad():
        for weight in module.parameters():
            if not weight.any():
                weight.normal_(0, 0.05)
        for part in module.modules():
            if isinstance(part, torch.nn.modules.batchnorm._BatchNorm):
                part.momentum = 1.0
        module.train()(torch.cat([x, torch.randn_like(x), torch.randn_like(x) * 2]))
    return module.eval()


def disagreements(module, args, path, tolerance=2e-3):
    """Compares the results, then the weights after those calls, then the results after each of two updates."""

    def wrong_results(when):
        with torch.no_grad():
            pairs = zip(model.run([x.numpy() for x in args]), pytree.tree_leaves(module(*args)), strict=True)
        for at, (got, wanted) in enumerate(pairs):
            error, size = np.abs(got - wanted.numpy()).max(), float(wanted.abs().max())
            if not error <= tolerance * size:
                yield f"output {at}, {when}: off by {error:.3g} of {size:.3g}"

    weights = module.state_dict()
    with st.load(path) as model:
        yield from wrong_results("in the first call")
        yield from wrong_results("in the second call")
        held = model.weights
        yield from (
            f"{name} has changed" for name in weights if name in held and (held[name] != weights[name].numpy()).any()
        )
        floats = [name for name in weights if weights[name].is_floating_point()]
        for names in floats[-1:], floats[::3]:
            model.update_weights({name: weights[name].mul_(1.05) for name in names})
            yield from wrong_results(f"after an update of {len(names)} weights")
