"""The fused layers that a strict export keeps, and quantized embedding bags, against libtorch."""

import pytest
import torch
from support.by_name import assert_as_torch, each, ours

import slimtensor as st

WIDTH, HEADS, BATCH, LENGTH = 16, 4, 3, 5


def masks():
    """By torch's mask_type. True hides a key."""
    causal = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
    padding = torch.arange(LENGTH) >= torch.tensor([5, 2, 4])[:, None]
    both = (causal | padding[:, None, None]).expand(BATCH, HEADS, LENGTH, LENGTH).contiguous()
    return [(None, None), (causal, 0), (padding, 1), (both, 2)]


def calls():
    torch.manual_seed(0)
    x, other = torch.randn(2, BATCH, LENGTH, WIDTH)
    attention = [torch.randn(shape) / 4 for shape in [(3 * WIDTH, WIDTH), (3 * WIDTH,), (WIDTH, WIDTH), (WIDTH,)]]
    rest = [torch.randn(shape) / 2 for shape in [*[(WIDTH,)] * 4, (24, WIDTH), (24,), (WIDTH, 24), (WIDTH,)]]
    for mask, kind in masks():
        for keys, averaged in (x, True), (other, False):
            yield "_native_multi_head_attention", x, keys, keys, WIDTH, HEADS, *attention, mask, True, averaged, kind
        for gelu, first in (True, False), (False, True):
            yield "_transformer_encoder_layer_fwd", x, WIDTH, HEADS, *attention, gelu, first, 1e-5, *rest, mask, kind


@each(list(calls()))
def test_a_fused_layer(call):
    assert_as_torch(call, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bits", ["byte", "4bit"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("last", [False, True])
def test_a_quantized_bag(bits, weighted, last):
    torch.manual_seed(0)
    packed = getattr(torch.ops.quantized, f"embedding_bag_{bits}_prepack")(torch.randn(9, 12))
    indices, offsets = torch.randint(9, (7,)), torch.tensor([0, 3, 3, 7] if last else [0, 3, 3])
    name = f"quantized::embedding_bag_{bits}_rowwise_offsets"
    options = {"per_sample_weights": torch.randn(7) if weighted else None, "include_last_offset": last}
    assert_as_torch((name, packed, indices, offsets, options), atol=1e-5, rtol=1e-5)
    with pytest.raises(st.SlimTensorError, match="9"):
        ours((name, packed, indices + 9, offsets, options))


def test_normal_numbers_have_their_mean_and_spread():
    st.manual_seed(0)
    options = {"mean": 3, "std": 0.5, "dtype": "float64", "device": "cpu", "requires_grad": False}
    values = torch.as_tensor(st.call_op("prims::normal", [200, 100], **options))
    assert (values.dtype, values.shape) == (torch.float64, (200, 100))
    assert (float(values.mean()), float(values.std())) == pytest.approx((3, 0.5), abs=0.02)
