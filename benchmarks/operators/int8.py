"""PyTorch's twins of the cases in int8.cc."""

import torch
from harness import Call, twin
from torch.nn import functional


def quantised(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = torch.linalg.vector_norm(x, float("inf"), dim=1, keepdim=True).div_(127)
    return x.div(scales).round_().clamp_(-127, 127).to(torch.int8), scales


@twin("Quantise")
def quantise(rows: int, width: int, before: str, scale: str) -> Call:
    x, residual = (torch.randn(rows, width, dtype=torch.bfloat16) for _ in range(2))
    gain, bias = (torch.randn(width, dtype=torch.bfloat16) for _ in range(2))

    def prepared() -> torch.Tensor:
        if before == "rms":
            return functional.rms_norm(x, (width,), gain, 1e-5)
        if before == "add+layer":
            return functional.layer_norm(residual.add_(x), (width,), gain, bias)
        return x * gain if before == "smoothing" else x

    if scale == "static":
        return lambda: prepared().div(0.03).round_().clamp_(-127, 127).to(torch.int8)
    return lambda: quantised(prepared())


@twin("Dequantise")
def dequantise(rows: int, width: int) -> Call:
    codes, scales = quantised(torch.randn(rows, width, dtype=torch.bfloat16))
    return lambda: codes * scales


@twin("Int8Linear")
def int8_linear(rows: int, inputs: int, outputs: int, dtype: torch.dtype) -> Call:
    # On a GPU, _int_mm takes only over 16 rows and multiples of 8. The padding is not timed.
    on_gpu = torch.empty(0).is_cuda
    step = 8 if on_gpu else 1
    padded_inputs, padded_outputs = (-(-size // step) * step for size in (inputs, outputs))
    padded_rows = max(rows, 32) if on_gpu else rows
    x, row_scales = quantised(torch.randn(padded_rows, padded_inputs))
    weight, column_scales = quantised(torch.randn(padded_outputs, padded_inputs))
    if dtype == torch.int32:
        return lambda: torch._int_mm(x, weight.T)
    row_scales, column_scales = row_scales[:rows], column_scales[:outputs, 0]
    bias = torch.randn(outputs, dtype=dtype)

    def scaled() -> torch.Tensor:
        sums = torch._int_mm(x, weight.T)[:rows, :outputs]
        y = torch.empty(rows, outputs, dtype=dtype)
        return torch.addcmul(bias, sums * row_scales, column_scales, out=y)

    return scaled
