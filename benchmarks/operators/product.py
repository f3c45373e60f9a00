"""PyTorch's twins of the cases in product.cc."""

import torch
from harness import Call, twin
from torch.nn import functional


@twin("Matmul")
def matmul(
    *, batch: int, m: int, n: int, k: int, layout: str, beta: float, dtype: torch.dtype
) -> Call:
    def operand(stored: str, rows: int, columns: int) -> torch.Tensor:
        if stored == "n":
            return torch.randn(batch, rows, columns, dtype=dtype).squeeze(0)
        return torch.randn(batch, columns, rows, dtype=dtype).mT.squeeze(0)

    a, b = operand(layout[0], m, k), operand(layout[1], k, n)
    if not beta:
        return lambda: a @ b
    c = operand("n", m, n)
    add = c.addmm_ if batch == 1 else c.baddbmm_
    return lambda: add(a, b, beta=beta)


@twin("Conv2d")
def conv2d(
    *,
    shape: list[int],
    outputs: int,
    taps: int,
    stride: int,
    padding: int,
    groups: int,
    dtype: torch.dtype,
) -> Call:
    x = torch.randn(shape, dtype=dtype)
    weight = torch.randn(outputs, shape[1] // groups, taps, taps, dtype=dtype)
    bias = torch.randn(outputs, dtype=dtype)
    return lambda: functional.conv2d(x, weight, bias, stride, padding, groups=groups)
