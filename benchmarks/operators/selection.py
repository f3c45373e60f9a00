"""PyTorch's twins of the cases in selection.cc."""

import torch
from harness import Call, Calls, twin
from torch.nn import functional

HISTORY_LENGTH = 1000


@twin("TopK")
def top(rows: int, width: int, k: int, dtype: torch.dtype) -> Call | Calls:
    x = torch.randn(rows, width, dtype=dtype)
    if k == 1:
        return lambda: x.max(dim=1)
    return lambda: x.topk(k)


@twin("Argsort")
def argsort(rows: int, width: int, dtype: torch.dtype) -> Call:
    x = torch.randn(rows, width, dtype=dtype)
    return lambda: x.argsort(stable=True)


def penaliser(logits: torch.Tensor) -> Call:
    """Touches only the logits of the tokens in a history, whose counts are already known."""
    history = torch.randint(logits.shape[1], (len(logits), HISTORY_LENGTH))
    counts = torch.ones(history.shape, dtype=logits.dtype)

    def penalise() -> torch.Tensor:
        seen = logits.gather(1, history)
        seen = torch.where(seen < 0, seen * 1.1, seen / 1.1)
        return logits.scatter_(1, history, seen.sub_(counts, alpha=0.1).sub_(0.5))

    return penalise


@twin("Sample")
def sample(
    *,
    rows: int,
    vocabulary: int,
    deviation: float,
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    penalised: bool,
) -> Call:
    """It gives no log-probability, and so does less than Sample."""
    logits = torch.randn(rows, vocabulary) * deviation
    if temperature == 0:
        return lambda: logits.argmax(dim=1)
    penalise = penaliser(logits)

    def draw() -> torch.Tensor:
        if penalised:
            penalise()
        kept, tokens = logits, None
        if top_k:
            kept, tokens = logits.topk(top_k)
        elif top_p < 1:
            kept, tokens = logits.sort(descending=True)
        shares = (kept if temperature == 1 else kept / temperature).softmax(dim=1)
        if top_p < 1:
            shares.masked_fill_(shares.cumsum(dim=1).sub_(shares) >= top_p, 0)
        if min_p:
            shares.masked_fill_(shares < min_p * shares.amax(dim=1, keepdim=True), 0)
        # What torch.multinomial does, without its checks.
        drawn = shares.div_(torch.empty_like(shares).exponential_()).argmax(dim=1, keepdim=True)
        return drawn if tokens is None else tokens.gather(1, drawn)

    return draw


@twin("LogProbability")
def log_probability(rows: int, vocabulary: int, dtype: torch.dtype) -> Calls:
    logits = torch.randn(rows, vocabulary, dtype=dtype) * 3
    tokens = torch.randint(vocabulary, (rows, 1))
    return [
        lambda: functional.log_softmax(logits, dim=1).gather(1, tokens),
        lambda: logits.gather(1, tokens) - logits.logsumexp(dim=1, keepdim=True),
    ]


@twin("ApplyPenalties")
def apply_penalties(rows: int, vocabulary: int, dtype: torch.dtype) -> Call:
    return penaliser(torch.randn(rows, vocabulary, dtype=dtype))


@twin("CountTokens")
def count_tokens(rows: int, length: int, vocabulary: int) -> Call:
    counts = torch.zeros(rows, vocabulary, dtype=torch.int32)
    tokens = torch.randint(vocabulary, (rows, length))
    ones = torch.ones_like(tokens, dtype=torch.int32)
    return lambda: counts.scatter_add_(1, tokens, ones)
