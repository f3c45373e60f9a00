"""PyTorch's twins of the cases in tensor.cc."""

import math
from collections.abc import Callable
from functools import partial

import torch
from harness import Call, Calls, twin
from torch.nn import functional

Unary = Callable[[torch.Tensor], torch.Tensor]
Operation = Callable[..., torch.Tensor]

ACTIVATIONS: dict[str, Unary] = {
    "silu": functional.silu,
    "tanh": partial(functional.gelu, approximate="tanh"),
    "erf": functional.gelu,
}


def norm_of(norm: str, width: int, dtype: torch.dtype) -> Unary:
    weight, bias = (torch.randn(width, dtype=dtype) for _ in range(2))
    if norm == "rms":
        return lambda x: functional.rms_norm(x, (width,), weight, 1e-5)
    return lambda x: functional.layer_norm(x, (width,), weight, bias)


@twin("Norm")
def plain_norm(norm: str, shape: list[int], dtype: torch.dtype) -> Call:
    return partial(norm_of(norm, shape[1], dtype), torch.randn(shape, dtype=dtype))


@twin("AddNorm")
def add_norm(norm: str, shape: list[int], dtype: torch.dtype) -> Call:
    normalise = norm_of(norm, shape[1], dtype)
    x, residual = (torch.randn(shape, dtype=dtype) for _ in range(2))
    return lambda: normalise(residual.add_(x))


@twin("GroupNorm")
def group_norm(shape: list[int], groups: int, dtype: torch.dtype) -> Call:
    x = torch.randn(shape, dtype=dtype)
    weight, bias = (torch.randn(shape[1], dtype=dtype) for _ in range(2))
    return lambda: functional.group_norm(x, groups, weight, bias)


@twin("Softmax")
def softmax(shape: list[int], mask: str, dtype: torch.dtype) -> Call:
    x = torch.randn(shape, dtype=dtype)
    if mask == "none":
        return lambda: x.softmax(-1)
    # Every kind of mask is quickest as a ready bias, which one kernel adds as it scales.
    bias = torch.randn(shape[-2:], dtype=dtype)
    if mask == "causal":
        bias = torch.full_like(bias, -math.inf).triu(1)
    if mask == "boolean":
        bias = torch.zeros_like(bias).masked_fill(torch.rand(bias.shape) < 0.25, -math.inf)
    return lambda: torch.add(bias, x, alpha=0.125).softmax(-1)


@twin("Activate")
def activate(activation: str, rows: int, width: int, dtype: torch.dtype) -> Call:
    return partial(ACTIVATIONS[activation], torch.randn(rows, width, dtype=dtype))


@twin("ActivateGated")
def activate_gated(activation: str, rows: int, width: int, dtype: torch.dtype) -> Call:
    gate, value = torch.randn(rows, 2 * width, dtype=dtype).chunk(2, 1)
    return lambda: ACTIVATIONS[activation](gate).mul_(value)


def arithmetic(
    with_tensor: Operation, with_number: Operation, a: list[int], b: list[int], dtype: torch.dtype
) -> Call:
    x = torch.randn(a, dtype=dtype)
    if b:
        return partial(with_tensor, x, torch.randn(b, dtype=dtype))
    return partial(with_number, x, 0.3)


twin("Add")(partial(arithmetic, torch.add, torch.add))
twin("Subtract")(partial(arithmetic, torch.sub, torch.sub))
twin("Multiply")(partial(arithmetic, torch.mul, torch.mul))
twin("Divide")(partial(arithmetic, torch.div, torch.div))
twin("Minimum")(partial(arithmetic, torch.minimum, torch.clamp_max))
twin("Maximum")(partial(arithmetic, torch.maximum, torch.clamp_min))


@twin("Convert")
def convert(
    shape: list[int], order: list[int], src_dtype: torch.dtype, dst_dtype: torch.dtype
) -> Call:
    src = torch.randn(shape, dtype=src_dtype).permute(order)
    return partial(torch.empty(src.shape, dtype=dst_dtype).copy_, src)


@twin("Concat")
def concat(shape: list[int], axis: int, lengths: list[int], dtype: torch.dtype) -> Call:
    parts = [torch.randn(*shape[:axis], n, *shape[axis + 1 :], dtype=dtype) for n in lengths]
    return lambda: torch.cat(parts, axis)


@twin("IndexSelect")
def index_select(shape: list[int], axis: int, count: int, dtype: torch.dtype) -> Calls:
    x = torch.randn(shape, dtype=dtype)
    indices = torch.randint(shape[axis], (count,))
    return [lambda: x.index_select(axis, indices), lambda: x[:, indices] if axis else x[indices]]


@twin("Gather")
def gather(shape: list[int], axis: int, count: int, dtype: torch.dtype) -> Calls:
    x = torch.randn(shape, dtype=dtype)
    indices = torch.randint(shape[axis], [*shape[:axis], count, *shape[axis + 1 :]])
    return [partial(x.gather, axis, each) for each in (indices, indices.int())]


def reduction(operation: Operation, shape: list[int], axes: list[int], dtype: torch.dtype) -> Call:
    return partial(operation, torch.randn(shape, dtype=dtype), *axes)


twin("Sum")(partial(reduction, torch.sum))
twin("Mean")(partial(reduction, torch.mean))
twin("Max")(partial(reduction, torch.amax))
twin("ArgMax")(partial(reduction, torch.argmax))
