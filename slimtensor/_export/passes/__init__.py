"""Rewrites of the graph that Inductor is about to lower. None changes a result beyond rounding, or a weight's name.

They put in oneDNN's operators, which libtorch runs too. Inductor's own patterns then fuse a residual into those.
"""

import inspect
from typing import Any

import torch
from torch._inductor.fx_utils import FakeTensorUpdater

from slimtensor._export.passes.activations import fuse_activations
from slimtensor._export.passes.batch_norm import fold_batch_norms
from slimtensor._export.passes.concatenations import join_channels_last
from slimtensor._export.passes.convolutions import lift_sequences, replace_convolutions
from slimtensor._export.passes.layouts import pin_layouts
from slimtensor._export.passes.linear import replace_linear_layers
from slimtensor._export.passes.masks import drop_empty_masks
from slimtensor._export.passes.pooling import pool_without_masks
from slimtensor._export.passes.sizes import share_sizes


def optimize_graph(graph: Any) -> bool:
    """Returns whether it now scales a weight in each call."""
    if not torch.backends.mkldnn.is_available():
        return False
    takes_module = "gm" in inspect.signature(FakeTensorUpdater).parameters
    updater = FakeTensorUpdater(graph.owning_module if takes_module else graph)
    share_sizes(graph)
    pin_layouts(graph)
    lift_sequences(graph)
    replace_convolutions(graph)
    scales_weights = fold_batch_norms(graph)
    replace_linear_layers(graph)
    fuse_activations(graph)
    join_channels_last(graph)
    drop_empty_masks(graph)
    graph.eliminate_dead_code()
    updater.incremental_update()  # the layouts have changed, and Inductor's patterns must see the new ones
    pool_without_masks(graph)
    return scales_weights
