"""PyTorch's side of run.py: answers each line of JSON on its input, as main.cc does.

Its arguments are the device, and how many processes like it share that device's memory.
"""

import contextlib
import functools
import itertools
import json
import math
import runpy
import statistics
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import torch

from harness import TWINS, Call, Calls

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i32": torch.int32}


class CaptureError(Exception):
    """PyTorch's allocator and generator may be left inside the capture, so the process must end."""


def median_time(on_gpu: bool, samples: int, work: Call) -> float:
    """The median milliseconds of `samples` runs of `work`, which are queued without a pause."""
    if not on_gpu:
        clocks = [time.perf_counter()]
        for _ in range(samples):
            work()
            clocks.append(time.perf_counter())
        return statistics.median(1e3 * (end - start) for start, end in itertools.pairwise(clocks))
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(samples + 1)]
    marks[0].record()
    for mark in marks[1:]:
        work()
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(marks)))


def fitting(budget: float, each: float, fewest: int, most: int) -> int:
    return int(min(max(budget / max(each, 1e-6), fewest), most))


class RepeatedNormals(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Fills large operands from one block, since the CPU's generator would take most of a run."""

    BLOCK = (1 << 20) + 7

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.normal_:
            return self.fill(*args, **kwargs)
        empty = {torch.randn: torch.empty, torch.randn_like: torch.empty_like}.get(func)
        return self.fill(empty(*args, **kwargs)) if empty else func(*args, **kwargs)

    def fill(self, tensor: torch.Tensor, mean: float = 0, std: float = 1) -> torch.Tensor:
        flat = tensor.view(-1)
        block = self.block(flat.dtype, mean, std)
        for start in range(0, len(flat), self.BLOCK):
            flat[start : start + self.BLOCK] = block[: len(flat) - start]
        return tensor

    @staticmethod
    @functools.cache
    def block(dtype: torch.dtype, mean: float, std: float) -> torch.Tensor:
        return torch.empty(RepeatedNormals.BLOCK, dtype=dtype).normal_(mean, std)


def time_on_cpu(copies: Calls, budget: float) -> float:
    """Milliseconds for one eager call. Each sample goes on round the copies from the last."""
    turns = itertools.cycle(enumerate(copies))
    results: list[object] = [None] * len(copies)

    def run(calls: int) -> None:
        for i, call in itertools.islice(turns, calls):
            results[i] = None
            results[i] = call()

    each = median_time(False, 1, lambda: run(1))
    if each > 25 * budget:  # Far longer than anything that only a first call does.
        return each
    each = median_time(False, 1, lambda: run(1))
    calls = fitting(budget / 8, each, 1, 256)
    return median_time(False, fitting(budget, each * calls, 3, 15), lambda: run(calls)) / calls


def time_spelling(on_gpu: bool, copies: Calls, budget: float) -> float:
    """Milliseconds for one call."""
    if budget == 0:
        return median_time(on_gpu, 1, copies[0])
    if not on_gpu:
        return time_on_cpu(copies, budget)
    copies[0]()
    count = len(copies)
    calls = -(-fitting(budget / 8, median_time(on_gpu, 1, copies[0]), 1, 256) // count) * count
    # The allocator would hand a dropped result's memory to the next call, still in the cache.
    results: list[object] = [None] * count

    def run_all() -> None:
        for i in range(calls):
            results[i % count] = None
            results[i % count] = copies[i % count]()

    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin()
        try:
            run_all()
        finally:
            graph.capture_end()
    except RuntimeError as error:
        raise CaptureError(error.__context__ or error) from error
    first = median_time(on_gpu, 1, graph.replay)
    return median_time(on_gpu, fitting(budget, first, 3, 15), graph.replay) / calls


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def measure(on_gpu: bool, request: dict[str, Any]) -> dict[str, Any]:
    if request["operator"] not in TWINS:
        return {"error": f'no function has @twin("{request["operator"]}")'}
    arguments = {
        name: DTYPES[value] if name.endswith("dtype") else value
        for name, value in request["parameters"]
    }
    answer: dict[str, Any] = {"version": torch.__version__}
    if not on_gpu:
        torch.set_num_threads(request["threads"])
    # A mode slows every call down, which only a graph hides.
    with torch.device(sys.argv[1]) if on_gpu else contextlib.nullcontext():
        with contextlib.nullcontext() if on_gpu else RepeatedNormals():
            made = [TWINS[request["operator"]](**arguments) for _ in range(request["copies"])]
        spellings = zip(*([each] if callable(each) else each for each in made), strict=True)
        for number, copies in enumerate(spellings):
            try:
                taken = 1e3 * time_spelling(on_gpu, copies, request["milliseconds"])
            except Exception as error:  # noqa: BLE001 - The other spellings can still run.
                answer["error"] = f"spelling {number}: {describe(error)}"
                if isinstance(error, CaptureError):
                    return {**answer, "restart": True}
                continue
            if taken < answer.get("microseconds", math.inf):
                answer.update(microseconds=taken, spelling=number)
    return answer


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    for group in sorted(Path(__file__).parents[1].glob("*.py")):
        try:
            runpy.run_path(str(group))
        except Exception:  # noqa: BLE001 - The other groups can still run.
            traceback.print_exc()
    # An empty request asks whether the imports are over, and must leave the device alone.
    requests = map(json.loads, sys.stdin)
    while (first := next(requests, None)) == {}:
        print("{}", file=answers, flush=True)
    if first is None:
        return
    on_gpu = not sys.argv[1].startswith("cpu")
    torch.set_grad_enabled(False)
    if on_gpu:
        torch.cuda.set_device(torch.device(sys.argv[1]).index or 0)
        torch.cuda.set_stream(torch.cuda.Stream())
        most_reserved = torch.cuda.mem_get_info()[1] // 4 // int(sys.argv[2])
    else:
        torch.ones(1 << 28)  # The heap keeps these pages, so that no timed call faults them in.
    for request in itertools.chain([first], requests):
        try:
            answer = measure(on_gpu, request)
        except Exception as error:  # noqa: BLE001 - It is this case's result.
            answer = {"error": describe(error)}
        if on_gpu:
            # A fault spoils the device for this process, so it ends here and run.py starts another.
            torch.cuda.synchronize()
            # The memory of finished graphs is not reused until it has been given back.
            if torch.cuda.memory_reserved() > most_reserved:
                torch.cuda.empty_cache()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
