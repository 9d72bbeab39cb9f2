"""Inputs at the edges of what a tensor can be."""

import torch

from cases import Case, Fn, case


@case
def integers():
    args = torch.arange(24).reshape(2, 3, 4).permute(1, 2, 0), torch.tensor(2), torch.zeros(0, 3)
    return Case(Fn(lambda s, x, divisor, empty: (x // divisor, empty.sum(0), empty + 1)), args)
