"""PyTorch's twins of the cases in linear.cc."""

import torch
from harness import Call, Calls, twin
from torch.nn import functional


@twin("Linear")
def linear(rows: int, inputs: int, width: int, fusion: str, dtype: torch.dtype) -> Call | Calls:
    outputs = 2 * width if fusion == "norm+gate" else width
    weight = torch.empty(outputs, inputs, dtype=dtype).normal_(std=0.02)
    x = torch.randn(rows, inputs, dtype=dtype)
    if fusion == "norm+gate":
        scale = torch.empty(inputs, dtype=dtype).normal_(1, 0.1)

        def gated() -> torch.Tensor:
            normed = functional.rms_norm(x, (inputs,), scale, 1e-5)
            gate, values = functional.linear(normed, weight).chunk(2, dim=1)
            return functional.silu(gate).mul_(values)

        return gated
    if fusion == "bias+gelu":
        bias = torch.empty(width, dtype=dtype).normal_(std=0.02)
        return [
            lambda: functional.gelu(functional.linear(x, weight, bias), approximate="tanh"),
            # What nn.TransformerEncoderLayer calls: cuBLASLt's epilogue.
            lambda: torch._addmm_activation(bias, x, weight.T, use_gelu=True),
        ]
    if fusion == "residual":
        y = torch.randn(rows, width, dtype=dtype)
        return [lambda: y.addmm_(x, weight.T), lambda: y.add_(functional.linear(x, weight))]
    return lambda: functional.linear(x, weight)


@twin("EncodedLinear")
def encoded_linear(weights: str, rows: int, inputs: int, width: int, fusion: str) -> Call | Calls:
    del weights  # The twin of every format is the bf16 product.
    return linear(rows, inputs, width, fusion, torch.bfloat16)
