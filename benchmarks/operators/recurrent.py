"""PyTorch's twins of the cases in recurrent.cc. Each sequence has its own state, not a slot."""

import functools

import torch
from harness import Call, Calls, twin
from torch import Tensor
from torch.nn import functional

CHUNK = 64


class Convolution:
    """Two spellings that take and give [sequences, length, channels]."""

    def __init__(self, sequences: int, channels: int, width: int, dtype: torch.dtype) -> None:
        self.weight = torch.randn(channels, 1, width, dtype=dtype) / 2
        self.taps = self.weight[:, 0].T.contiguous()
        self.state = torch.randn(sequences, width - 1, channels, dtype=dtype)

    def shifted(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        window = torch.cat([self.state, x], 1)
        self.state.copy_(window[:, length:])
        if length == 1:
            return functional.silu((window * self.taps).sum(1, keepdim=True))
        y = window[:, :length] * self.taps[0]
        for i in range(1, len(self.taps)):
            y.addcmul_(window[:, i : i + length], self.taps[i])
        return functional.silu(y, inplace=True)

    def library(self, x: Tensor) -> Tensor:
        window = torch.cat([self.state.mT, x.mT], 2)
        self.state.copy_(window[:, :, x.shape[1] :].mT)
        return functional.silu(functional.conv1d(window, self.weight, groups=x.shape[2])).mT


@twin("CausalConv1d")
def causal_conv1d(
    sequences: int, length: int, channels: int, width: int, dtype: torch.dtype
) -> Calls:
    x = torch.randn(sequences, length, channels, dtype=dtype)
    conv = Convolution(sequences, channels, width, dtype)
    return [lambda: conv.shifted(x), lambda: conv.library(x)]


def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """All are [sequences * heads, length, size], but the state, which is [.., key, value]."""
    state.mul_(g.exp())
    state.addcmul_(k.mT, (v - k @ state) * beta)
    return q @ state


def chunked(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """The same for many tokens. Tensors are [chunks, sequences * heads, CHUNK, size] within."""
    length = q.shape[1]
    q, k, v, g, beta = (
        torch.unflatten(functional.pad(x, (0, 0, 0, -length % CHUNK)), 1, (-1, CHUNK)).transpose(
            0, 1
        )
        for x in (q, k, v, g, beta)
    )
    g = g.cumsum(2)
    between = (g - g.mT).exp_().tril_()
    system = (k @ k.mT).mul_(between).mul_(beta)
    solve = torch.linalg.solve_triangular(
        system, torch.diag_embed(beta[..., 0]), upper=False, unitriangular=True
    )
    changes = solve @ v
    recall = solve @ (k * g.exp())
    write = (k * (g[:, :, -1:] - g).exp()).mT
    decay = g[:, :, -1:].exp()
    read = q * g.exp()
    out = torch.empty_like(changes)
    for i in range(len(q)):
        changes[i].baddbmm_(recall[i], state, alpha=-1)
        torch.bmm(read[i], state, out=out[i])
        state.mul_(decay[i]).baddbmm_(write[i], changes[i])
    out += (q @ k.mT).mul_(between) @ changes
    result: Tensor = out.transpose(0, 1).flatten(1, 2)[:, :length]
    return result


@twin("GatedDeltaNet")
def gated_delta_net(
    sequences: int,
    length: int,
    key_heads: int,
    value_heads: int,
    key_size: int,
    value_size: int,
    dtype: torch.dtype,
) -> Call | Calls:
    widths = [2 * key_heads * key_size, value_heads * value_size]
    qkv = torch.randn(sequences, length, sum(widths), dtype=dtype)
    a, b = torch.randn(2, sequences, length, value_heads, 1, dtype=dtype)
    gate = torch.randn(sequences, length, value_heads, value_size, dtype=dtype)
    state = torch.randn(sequences * value_heads, key_size, value_size)
    rate = -(torch.randn(value_heads, 1) - 2).exp()
    dt_bias = torch.randn(value_heads, 1)
    gain = torch.ones(value_size, dtype=dtype)
    conv = Convolution(sequences, sum(widths), 4, dtype)
    rule = step if length == 1 else chunked

    def layer(library: bool) -> Tensor:
        mixed = conv.library(qkv) if library else conv.shifted(qkv)
        qk, v = mixed.float().split_with_sizes(widths, 2)
        qk = functional.normalize(torch.unflatten(qk, 2, (-1, key_size)), dim=3)
        q, k = qk.repeat_interleave(value_heads // key_heads, 2).chunk(2, 2)
        g = rate * functional.softplus(a + dt_bias)
        v = torch.unflatten(v, 2, (-1, value_size))
        inputs = (q * key_size**-0.5, k, v, g, b.float().sigmoid())
        out = rule(state, *(x.transpose(1, 2).flatten(0, 1) for x in inputs))
        out = torch.unflatten(out, 0, (sequences, -1)).transpose(1, 2).to(dtype)
        return functional.rms_norm(out, [value_size], gain, 1e-6) * functional.silu(gate)

    return [functools.partial(layer, library) for library in (False, True)]
