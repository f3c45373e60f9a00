"""PyTorch's twins of the cases in utility.cc."""

import torch
from harness import Call, Calls, twin
from torch.nn import functional


@twin("Embed")
def embed(rows: int, words: int, width: int, places: int, dtype: torch.dtype) -> Call | Calls:
    table = torch.randn(words, width, dtype=dtype)
    tokens = torch.randint(words, (rows,))
    if not places:
        return [lambda: functional.embedding(tokens, table), lambda: table[tokens]]
    place_table = torch.randn(places, width, dtype=dtype)
    positions = torch.randint(places, (rows,))
    return lambda: table[tokens].add_(place_table[positions])


@twin("FillNormal")
def fill_normal(count: int, dtype: torch.dtype) -> Call:
    out = torch.empty(count, dtype=dtype)
    return lambda: out.normal_()


@twin("Checksum")
def checksum(words: int) -> Call:
    # PyTorch has no XOR reduction. A sum reads the same bytes.
    data = torch.randn(words)
    return lambda: data.sum()
