"""PyTorch's twins of the cases in expert.cc."""

import itertools
from collections.abc import Callable

import torch
from harness import Call, Calls, twin
from torch import Tensor
from torch.nn import functional

ROUTINGS = 16
# Above this many sorted rows, copying each one's weights cannot be the fastest spelling.
MOST_GATHERED = 32


def router(experts: int, chosen: int, groups: int) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """From logits to weights and ids."""
    bias = 0.02 * torch.randn(experts)

    def by_softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
        top, ids = logits.topk(chosen)
        return top.softmax(-1), ids

    def by_groups(logits: Tensor) -> tuple[Tensor, Tensor]:
        scores = logits.sigmoid()
        corrected = (scores + bias).view(len(logits), groups, -1)
        sums = corrected.topk(2, sorted=False)[0].sum(-1)
        dropped = sums.topk(groups - groups // 2, largest=False, sorted=False)[1]
        corrected.scatter_(1, dropped[..., None].expand(-1, -1, experts // groups), -torch.inf)
        ids = corrected.flatten(1).topk(chosen)[1]
        weights = scores.gather(1, ids)
        return weights * (2.5 / weights.sum(-1, keepdim=True)), ids

    return by_softmax if groups == 1 else by_groups


def indexer(experts: int, rows: int) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
    """From ids to each expert's end, each choice's row and each row's choice."""
    every_expert = torch.arange(experts)
    every_row = torch.arange(rows)

    def index(ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ordered, choices = ids.flatten().sort(stable=True)
        ends = torch.searchsorted(ordered, every_expert, right=True, out_int32=True)
        return ends, torch.empty_like(choices).scatter_(0, choices, every_row), choices

    return index


def gate(sums: Tensor) -> Tensor:
    gates, values = sums.chunk(2, -1)
    return functional.silu(gates).mul_(values)


def weight_of(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.empty(shape, dtype=dtype).normal_(std=0.02)


@twin("RouteTokens")
def route_tokens(tokens: int, experts: int, chosen: int, groups: int) -> Call:
    logits = torch.randn(tokens, experts)
    route = router(experts, chosen, groups)
    return lambda: route(logits)


@twin("IndexTokens")
def index_tokens(tokens: int, experts: int, chosen: int) -> Call:
    ids = torch.randint(experts, (tokens, chosen))
    index = indexer(experts, tokens * chosen)
    return lambda: index(ids)


@twin("ExpandTokens")
def expand_tokens(tokens: int, chosen: int, width: int, dtype: torch.dtype) -> Calls:
    x = torch.randn(tokens, width, dtype=dtype)
    rows = torch.randperm(tokens * chosen).view(tokens, chosen)
    sources = rows.flatten().argsort() // chosen
    y = torch.empty(tokens * chosen, width, dtype=dtype)
    return [
        lambda: x[sources],
        lambda: x.index_select(0, sources),
        lambda: y.index_put_((rows,), x[:, None]),
    ]


@twin("ReduceExperts")
def reduce_experts(tokens: int, chosen: int, width: int, dtype: torch.dtype) -> Calls:
    x = torch.randn(tokens * chosen, width, dtype=dtype)
    rows = torch.randperm(tokens * chosen).view(tokens, chosen)
    weights = torch.randn(tokens, chosen, dtype=dtype)
    return [
        lambda: torch.bmm(weights[:, None], x[rows]),
        lambda: functional.embedding_bag(rows, x, mode="sum", per_sample_weights=weights),
    ]


@twin("GroupedLinear")
def grouped_linear(
    rows: int, experts: int, inputs: int, outputs: int, gated: bool, dtype: torch.dtype
) -> Calls:
    weight = weight_of(experts, outputs, inputs, dtype=dtype)
    x = torch.randn(rows, inputs, dtype=dtype)
    ids = torch.randint(experts, (ROUTINGS, rows)).sort()[0]
    every_expert = torch.arange(experts).repeat(ROUTINGS, 1)
    next_ends = itertools.cycle(torch.searchsorted(ids, every_expert, right=True, out_int32=True))
    next_ids = itertools.cycle(ids)

    def finish(sums: Tensor) -> Tensor:
        return gate(sums) if gated else sums

    spellings: list[Call] = [lambda: finish(torch._grouped_mm(x, weight.mT, next(next_ends)))]
    if rows <= MOST_GATHERED:
        spellings.append(lambda: finish(torch.bmm(x[:, None], weight[next(next_ids)].mT)))
    return spellings


@twin("MixtureOfExperts")
def mixture_of_experts(
    tokens: int, width: int, experts: int, chosen: int, inner: int, shared: int, groups: int
) -> Calls:
    gain = 1 + weight_of(width)
    router_weight = weight_of(experts, width)
    gate_up = weight_of(experts, 2 * inner, width)
    down = weight_of(experts, width, inner)
    shared_gate_up = weight_of(2 * shared, width)
    shared_down = weight_of(width, shared)
    shared_gate = weight_of(1, width)
    inputs = itertools.cycle(torch.randn(ROUTINGS, tokens, width, dtype=torch.bfloat16))
    route = router(experts, chosen, groups)
    index = indexer(experts, tokens * chosen)

    def grouped(x: Tensor, ids: Tensor) -> Tensor:
        ends, rows, choices = index(ids)
        hidden = gate(torch._grouped_mm(x[choices // chosen], gate_up.mT, ends))
        return torch._grouped_mm(hidden, down.mT, ends)[rows].view(tokens, chosen, width)

    def gathered(x: Tensor, ids: Tensor) -> Tensor:
        sums = torch.bmm(x[:, None], gate_up[ids].view(tokens, -1, width).mT)
        hidden = gate(sums.view(tokens * chosen, 1, -1))
        return torch.bmm(hidden, down[ids.flatten()].mT).view(tokens, chosen, width)

    def block(apply_experts: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        y = next(inputs)
        x = functional.rms_norm(y, [width], gain, 1e-5)
        weights, ids = route(x @ router_weight.T)
        if shared:
            hidden = gate(x @ shared_gate_up.T)
            if groups == 1:
                hidden *= (x @ shared_gate.T).sigmoid_()
            y = torch.addmm(y, hidden, shared_down.T)
        return torch.baddbmm(y[:, None], weights.to(x.dtype)[:, None], apply_experts(x, ids))

    spellings: list[Call] = [lambda: block(grouped)]
    if tokens * chosen <= MOST_GATHERED:
        spellings.append(lambda: block(gathered))
    return spellings
