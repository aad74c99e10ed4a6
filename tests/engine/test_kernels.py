"""The CPU kernels against torch's own layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stagetune.training.engine import kernels
from stagetune.training.engine.kernels import dropout, plain_attention, rms_norm, swiglu, use_fast_linear_layers


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_gradients(output, *inputs):
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, inputs, direction.to(output.dtype))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs", "bias"), [(96, 256, True), (256, 96, False)])
def test_a_linear_layer_on_onednn_is_the_same_layer_and_repeats_exactly(inputs, outputs, bias, monkeypatch):
    monkeypatch.setattr(kernels, "_prefers_onednn", lambda: True)
    plain = nn.Linear(inputs, outputs, bias)
    quick = copy.deepcopy(plain)
    use_fast_linear_layers(quick)
    x = torch.randn(50, 4, inputs, requires_grad=True)
    ours, again, wanted = (
        with_gradients(layer(x.transpose(0, 1)), x, *layer.parameters()) for layer in (quick, quick, plain)
    )
    assert "OneDnn" in ours[0].grad_fn.name()
    torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=1e-4)
    assert all(map(torch.equal, ours, again))
    with torch.autocast("cpu", torch.bfloat16):
        assert quick(x).dtype == torch.bfloat16


@pytest.mark.parametrize("terms", [0, 1, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_weighted_sum_is_the_sum_of_the_products(terms, dtype):
    values, weights = torch.randn(terms, 2, 3, 8).to(dtype), torch.rand(2, 3, 9).to(dtype)[..., :terms]
    wanted = torch.einsum("tabw,abt->abw", values.double(), weights.double()).to(dtype)
    torch.testing.assert_close(kernels.weighted_sum(values, weights), wanted)


def test_rms_norm_is_torchs_own():
    x, weight = torch.randn(3, 5, 16, requires_grad=True), torch.randn(16, requires_grad=True)
    ours, wanted = rms_norm(x, weight, 0.1), F.rms_norm(x, [16], weight, 0.1)
    torch.testing.assert_close(with_gradients(ours, x, weight), with_gradients(wanted, x, weight))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_swiglu_is_torchs_own_to_the_bit(dtype):
    both = torch.randn(3, 5, 200, dtype=dtype, requires_grad=True)
    gate, up = both.chunk(2, -1)
    assert all(map(torch.equal, with_gradients(swiglu(both), both), with_gradients(F.silu(gate) * up, both)))


@pytest.mark.parametrize("key_heads", [6, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
def test_plain_attention_is_torchs_own(key_heads, dtype, tolerance):
    parts = [torch.randn(2, heads, 9, 8, requires_grad=True) for heads in (6, key_heads, key_heads)]
    query, key, value = parts
    ours = plain_attention(query, key, value.to(dtype), 0.3, 0).float()
    wanted = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(with_gradients(ours, *parts), with_gradients(wanted, *parts), atol=tolerance, rtol=0)


def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    ones = torch.ones(100_001, requires_grad=True)
    torch.manual_seed(0)
    dropped = dropout(ones, 0.25)
    for lane in range(4):
        assert (dropped[lane::4] == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones, 0.25), dropped)
