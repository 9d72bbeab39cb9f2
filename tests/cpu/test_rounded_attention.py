"""Attention at a precision, which here is that of its keys."""

import random

import pytest
import torch
from support.operands import assert_same_layout, has_pairs, relative_error, strided, values
from support.shims import call, constant

SHIM = "cpu__scaled_dot_product_flash_attention_for_cpu"
ERRORS = {"bfloat16": 0.005, "int8": 0.02}  # in the 2-norm, for normal values
reference = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def attend(query, key, value, precision, causal=False, mask=None):
    return call(SHIM, query, constant(key, precision), value, 0.0, causal, mask, None)


@pytest.mark.parametrize("precision", ERRORS)
def test_random_attention(precision):
    for seed in range(40):
        rng = random.Random(seed)
        batch, key_heads, depth = rng.choice([1, 2]), rng.choice([1, 2]), rng.choice([7, 32, 64, 80, 120])
        heads, (queries, keys) = key_heads * rng.choice([1, 3]), (rng.choice([32, 33, 100, 291]) for _ in range(2))
        query = strided(rng, [batch, heads, queries, depth], torch.float32)
        key, value = (strided(rng, [batch, key_heads, keys, depth], torch.float32).contiguous() for _ in range(2))
        mask, causal = None, rng.random() < 0.3
        if rng.random() < 0.4:
            mask = strided(rng, [rng.choice([size, 1]) for size in (batch, heads, queries)] + [keys], torch.float32)
            mask.masked_fill_(mask < -0.5, -torch.inf)[..., 0] = 0
        out, logsumexp = attend(query, key, value, precision, causal, mask)
        exact = reference(query.contiguous(), key, value, 0.0, causal, attn_mask=mask)
        rounds = has_pairs() or (precision == "int8" and mask is None and not causal and depth > 32)
        assert (
            ERRORS[precision] / 20 * rounds <= relative_error(out, exact[0]) < (ERRORS[precision] if rounds else 1e-5)
        )
        torch.testing.assert_close(logsumexp, exact[1], rtol=0, atol=0.05)
        assert_same_layout(out, reference(query, key, value)[0])


def test_what_all_keys_share_costs_int8_nothing():
    rng = random.Random(0)
    query, key, value = (values(rng, [1, 2, 100, 64], torch.float32) for _ in range(3))
    key += 50 * values(rng, [64], torch.float32)
    for actual, exact in zip(attend(query, key, value, "int8"), reference(query, key, value), strict=True):
        assert relative_error(actual, exact) < ERRORS["int8"]


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("causal", [False, True])
def test_a_hidden_key_has_no_part_in_a_result(precision, causal):
    rng = random.Random(0)
    query, key, value = (values(rng, [1, 2, 200, 64], torch.float32) for _ in range(3))
    mask = None if causal else torch.zeros(200, 200).masked_fill(torch.ones(200, 200).triu(1) > 0, -torch.inf)
    before = attend(query, key, value, precision, causal, mask)[0]
    key[:, :, 77:], value[:, :, 77:] = 1e4, -1e4
    assert torch.equal(attend(query, key, value, precision, causal, mask)[0][:, :, :77], before[:, :, :77])


@pytest.mark.parametrize("precision", ERRORS)
def test_masks_that_hide_whole_rows_and_blocks(precision):
    rng = random.Random(0)
    query, key, value = (values(rng, [1, 4, length, 16], torch.float32) for length in (40, 300, 300))
    mask = torch.zeros(1, 4, 40, 300)
    mask[:, 0] = mask[:, 1, :, :250] = -torch.inf
    mask[:, 2, :, 3:] = mask[:, 3] = torch.finfo(torch.float32).min
    out = attend(query, key, value, precision, mask=mask)[0]
    torch.testing.assert_close(out, reference(query, key, value, attn_mask=mask)[0], rtol=0, atol=0.03)


@pytest.mark.parametrize("precision", ERRORS)
def test_nan_reaches_what_it_reaches_in_float32(precision):
    rng = random.Random(0)
    query, key, value = (values(rng, [1, 4, 50, 64], torch.float32) for _ in range(3))
    query[0, 0, 7, 3] = key[0, 1, 49, 0] = value[0, 2, 5, 9] = torch.nan
    exact = (query @ key.mT).softmax(-1) @ value
    assert torch.equal(attend(query, key, value, precision)[0].isnan(), exact.isnan())
