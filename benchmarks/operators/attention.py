"""PyTorch's twins of the cases in attention.cc. Its keys and values are contiguous, not paged."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from harness import Call, Calls, twin
from torch import Tensor
from torch.nn import functional

Attend = Callable[[Tensor], Tensor]
# Takes queries, keys and values as [sequences, heads, rows, head_size], a mask and `causal`.
Dense = Callable[[Tensor, Tensor, Tensor, Tensor | None, bool], Tensor]
PAGE_SIZE = 16


def fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    if q.size(2) == 1 and not q.is_cuda:  # As rows, a group's heads share one pass over the keys.
        q = q.reshape(*k.shape[:2], -1, q.size(3))
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, enable_gqa=q.size(1) != k.size(1)
    )


def by_products(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, _causal: bool) -> Tensor:
    scores = (q * q.size(3) ** -0.5).reshape(*k.shape[:2], -1, q.size(3)) @ k.mT
    if mask is not None:
        scores.view(-1, *mask.shape).add_(mask)
    return scores.softmax(-1) @ v


class Batch:
    """The keys and values of sequences laid end to end, and the ways to attend to them."""

    def __init__(
        self,
        sequences: int,
        rows: int,
        keys: int,
        heads: int,
        kv_heads: int,
        head_size: int,
        dtype: torch.dtype,
        ragged: bool,
        window: int,
        causal: bool = True,
    ) -> None:
        def lengths(longest: int) -> list[int]:
            steps = range(1, sequences + 1) if ragged else [sequences] * sequences
            return [-(-longest * step // sequences) for step in steps]

        self.rows, self.lengths = lengths(rows), lengths(keys)
        self.ragged, self.window, self.causal = ragged, window, causal
        self.queries = torch.randn(sum(self.rows), heads, head_size, dtype=dtype)
        self.keys, self.values = (
            torch.randn(sum(self.lengths), kv_heads, head_size, dtype=dtype)
            if self.queries.is_cuda
            else torch.randn(kv_heads, sum(self.lengths), head_size, dtype=dtype).transpose(0, 1)
            for _ in range(2)
        )

    def dense(
        self, attend: Dense, first_row: int, rows: int, first_key: int, keys: int, count: int
    ) -> Attend:
        """Attention over `count` sequences of one size."""

        def heads(x: Tensor, first: int, length: int) -> Tensor:
            return (
                x.narrow(0, first, count * length).view(count, length, *x.shape[1:]).transpose(1, 2)
            )

        k, v = heads(self.keys, first_key, keys), heads(self.values, first_key, keys)
        mask = None
        if rows == 1:
            k, v = k[:, :, -self.window :], v[:, :, -self.window :]
        elif self.window or (self.causal and (rows != keys or attend is by_products)):
            distance = torch.arange(keys - rows, keys)[:, None] - torch.arange(keys)
            mask = (distance >= 0) & (distance < (self.window or keys))
            if not k.is_cuda:
                mask = torch.zeros(mask.shape, dtype=k.dtype).masked_fill_(~mask, -torch.inf)
        causal = self.causal and rows > 1 and mask is None
        return lambda q: attend(heads(q, first_row, rows), k, v, mask, causal)

    def varlen(self) -> Attend:
        """The operator beneath varlen_attn, whose own signature differs between releases."""
        row_starts = torch.tensor([0, *accumulate(self.rows)], dtype=torch.int32)
        key_starts = torch.tensor([0, *accumulate(self.lengths)], dtype=torch.int32)
        sizes = (row_starts, key_starts, max(self.rows), max(self.lengths))
        window = {"window_size_left": self.window - 1, "window_size_right": 0}

        def attend(q: Tensor) -> Tensor:
            out: Tensor = torch.ops.aten._flash_attention_forward(
                q, self.keys, self.values, *sizes, 0.0, self.causal, False,
                **(window if self.window else {}),
            )[0]  # fmt: skip
            return out

        return attend

    def whole(self, attend: Dense) -> Callable[[Tensor], object]:
        if not self.ragged:
            return self.dense(attend, 0, self.rows[0], 0, self.lengths[0], len(self.rows))
        parts = [
            self.dense(attend, sum(self.rows[:s]), rows, sum(self.lengths[:s]), self.lengths[s], 1)
            for s, rows in enumerate(self.rows)
        ]
        return lambda q: [part(q) for part in parts]

    def spellings(self) -> list[Callable[[Tensor], object]]:
        found = [self.whole(fused)]
        # PyTorch's matmul in f16 is far slower on a CPU than its fused attention.
        if not self.keys.is_cuda and self.keys.dtype != torch.float16:
            found.append(self.whole(by_products))
        if self.keys.is_cuda and self.keys.dtype != torch.float32:
            found.append(self.varlen())
        return found


def rotate_halves(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """The tables are as wide as `x`, and the first half of `sines` is negated."""
    return torch.addcmul(x * cosines, x.roll(x.size(-1) // 2, -1), sines)


@twin("FlashAttention")
def flash_attention(**shape: Any) -> Calls:
    batch = Batch(**shape)
    return [partial(attend, batch.queries) for attend in batch.spellings()]


@twin("PagedAttention")
def paged_attention(**shape: Any) -> Calls:
    """Like the operator, it rotates the queries and keys, and stores the keys and values."""
    batch = Batch(**shape)
    rows, heads, head_size = batch.queries.shape
    kv_heads, dtype = shape["kv_heads"], shape["dtype"]
    qkv = torch.randn(rows, heads + 2 * kv_heads, head_size, dtype=dtype)
    # A model looks these up once for all its layers.
    cosines, sines = torch.randn(2, rows, 1, head_size, dtype=dtype) * 0.7
    ends = zip(accumulate(batch.lengths), batch.rows, strict=True)
    slots = torch.cat([torch.arange(end - count, end) for end, count in ends])

    def step(attend: Callable[[Tensor], object]) -> object:
        rotated = rotate_halves(qkv[:, :-kv_heads], cosines, sines)
        batch.keys.index_copy_(0, slots, rotated[:, heads:])
        batch.values.index_copy_(0, slots, qkv[:, -kv_heads:])
        return attend(rotated[:, :heads])

    return [partial(step, attend) for attend in batch.spellings()]


@twin("Rope")
def rope(
    rows: int, heads: int, head_size: int, rotary_size: int, interleaved: bool, dtype: torch.dtype
) -> Call:
    x = torch.randn(rows, heads, head_size, dtype=dtype)
    positions = torch.randint(4096, (rows,))
    if interleaved:
        turns = torch.randn(4096, 1, head_size // 2, dtype=torch.complex64)
        return lambda: torch.view_as_complex(x.view(rows, heads, -1, 2)) * turns[positions]
    table = torch.randn(4096, 2, 1, rotary_size, dtype=dtype)

    def call() -> Tensor:
        y = rotate_halves(x[..., :rotary_size], *table[positions].unbind(1))
        return y if rotary_size == head_size else torch.cat([y, x[..., rotary_size:]], -1)

    return call


@twin("WriteCache")
def write_cache(
    sequences: int, rows: int, kv_heads: int, head_size: int, dtype: torch.dtype
) -> Call:
    width = -(-rows // PAGE_SIZE)
    cache = torch.randn(2, sequences * width, kv_heads, PAGE_SIZE, head_size, dtype=dtype)
    new = torch.randn(2, sequences * rows, kv_heads, head_size, dtype=dtype)
    positions = torch.arange(rows)
    table = torch.randperm(sequences * width).view(sequences, width)
    pages = table[:, positions // PAGE_SIZE].flatten()
    slots = (positions % PAGE_SIZE).repeat(sequences)

    def call() -> None:
        cache[0][pages, :, slots] = new[0]
        cache[1][pages, :, slots] = new[1]

    return call


def random_pages(count: int, page: int) -> tuple[Tensor, Tensor, Tensor]:
    """A cache of 2 * count pages, and two lists of half of them."""
    first, second = torch.randperm(2 * count).chunk(2)
    return torch.randn(2 * count, page, dtype=torch.bfloat16), first, second


def host_pages(cache: Tensor) -> Tensor:
    shape = (cache.size(0) // 2, cache.size(1))
    return torch.zeros(shape, dtype=cache.dtype, device="cpu", pin_memory=cache.is_cuda)


@twin("CopyPages")
def copy_pages(count: int, page: int) -> Calls:
    cache, sources, targets = random_pages(count, page)
    return [
        lambda: cache.index_copy_(0, targets, cache.index_select(0, sources)),
        lambda: cache.index_put_((targets,), cache[sources]),
    ]


@twin("SwapPagesOut")
def swap_pages_out(count: int, page: int) -> Call:
    cache, pages, _ = random_pages(count, page)
    host = host_pages(cache)
    return lambda: host.copy_(cache.index_select(0, pages), non_blocking=True)


@twin("SwapPagesIn")
def swap_pages_in(count: int, page: int) -> Call:
    cache, pages, _ = random_pages(count, page)
    host = host_pages(cache)
    return lambda: cache.index_copy_(0, pages, host.to(cache.device, non_blocking=True))
