"""What export() makes of networks that nobody picked gives eager mode's results, and keeps its weights."""

import pytest
import torch
from support.cases import networks
from support.differential import disagreements


@pytest.mark.parametrize("case", [networks.random_networks, networks.mobilenet], ids=lambda case: case.__name__)
def test_results_then_weights_then_results_after_updates(case):
    example = case()
    assert list(disagreements(example.module, example.args, case.path)) == []


def test_another_batch_and_silence():
    example = networks.random_networks()
    args = *(0 * x for x in example.args[:2]), torch.randn(7, 4, 8, 8)
    assert list(disagreements(example.module, args, networks.random_networks.path)) == []
