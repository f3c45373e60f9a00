"""How a group of operators registers the PyTorch twins of its benchmarks.

    @twin("Scale")
    def scale(rows: int, dtype: torch.dtype) -> Call:
        x = torch.randn(rows, 4096, dtype=dtype)
        return lambda: x * 3

A twin takes the parameters of the C++ case, makes one copy of the operands on the default device,
and returns the call. It may return a list of spellings, of which the fastest counts. A call returns
its result, so that outputs rotate out of the cache as inputs do.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

Call = Callable[[], object]
Calls = Sequence[Call]
Twin = TypeVar("Twin", bound=Callable[..., Call | Calls])

TWINS: dict[str, Callable[..., Call | Calls]] = {}


def twin(operator: str) -> Callable[[Twin], Twin]:
    def register(function: Twin) -> Twin:
        TWINS[operator] = function
        return function

    return register
