#!/usr/bin/env python3
"""Times transformers on a GPU as `reprise bench --shape` times Reprise.

The model has random bf16 weights and decodes greedily. One request runs with a static cache, which
transformers compiles and replays as CUDA graphs. With --mixed, the workload that `reprise bench
--mixed --json` printed runs on transformers' continuous batching. Prints one JSON line.
"""

import argparse
import itertools
import json
import math
import pathlib
import random
import statistics
import time
from typing import Any

import torch
import transformers

PROMPT_TOKENS = 64
NEW_TOKENS = 128
RUNS = 5

# model_type, hidden, intermediate, layers, heads, head size, vocabulary, tied head
SHAPES = {
    "qwen3-0.6b": ("qwen3", 1024, 3072, 28, 16, 128, 151936, True),
    "llama-3.2-1b": ("llama", 2048, 8192, 16, 32, 64, 128256, True),
    "llama-3.1-8b": ("llama", 4096, 14336, 32, 32, 128, 128256, False),
}


def random_model(shape: str) -> Any:
    family, hidden, intermediate, layers, heads, head_size, vocabulary, tied = SHAPES[shape]
    config = transformers.AutoConfig.for_model(
        family,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=8,
        head_dim=head_size,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def decode_rate(model: Any) -> float:
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS), device=model.device)
    cache = transformers.StaticCache(config=model.config, max_cache_len=PROMPT_TOKENS + NEW_TOKENS)

    def seconds_for(tokens: int) -> float:
        cache.reset()
        torch.cuda.synchronize()
        start = time.perf_counter()
        model.generate(
            prompt,
            past_key_values=cache,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=False,
            pad_token_id=0,
        ).cpu()
        return time.perf_counter() - start

    # The difference leaves out the prefill and each call's own set-up. The first run compiles.
    rates = [(NEW_TOKENS - 2) / (seconds_for(NEW_TOKENS) - seconds_for(2)) for _ in range(RUNS + 1)]
    return statistics.median(rates[1:])


def percentiles(seconds: list[float]) -> dict[str, float]:
    """By nearest rank, in milliseconds."""
    ordered = sorted(seconds)
    return {f"p{p}": 1e3 * ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 90, 99)}


def run_arrivals(manager: Any, vocabulary: int, arrivals: list[Any]) -> list[list[float]]:
    """Gives the times of each request's tokens, in seconds from the start."""
    prompts = [random.choices(range(vocabulary), k=tokens) for _, tokens, _ in arrivals]
    start = time.perf_counter()
    names = []
    for (seconds, _, new_tokens), prompt in zip(arrivals, prompts, strict=True):
        time.sleep(max(start + seconds - time.perf_counter(), 0))
        names.append(manager.add_request(prompt, max_new_tokens=new_tokens, record_timestamps=True))
    times: dict[str, list[float]] = {}
    while len(times) < len(names):
        result = manager.get_result(timeout=1)
        if result is None and not manager.is_running():
            raise SystemExit("transformers' generation thread has stopped")
        if result is not None and result.error:
            raise SystemExit(f"transformers failed a request: {result.error}")
        if result is not None and result.is_finished():
            times[result.request_id] = [stamp - start for stamp in result.timestamps]
    return [times[name] for name in names]


def mixed_figures(model: Any, bench: dict[str, Any]) -> dict[str, Any]:
    """transformers keeps its own defaults, which do not limit the batch as Reprise's run did."""
    arrivals = bench["workload"]
    vocabulary = model.config.vocab_size
    greedy = transformers.GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0)
    with model.continuous_batching_context_manager(generation_config=greedy) as manager:
        run_arrivals(manager, vocabulary, [(0, *sizes) for _, *sizes in arrivals[: bench["batch"]]])
        times = run_arrivals(manager, vocabulary, arrivals)
        attention = model.config._attn_implementation
    seconds = max(stamps[-1] for stamps in times)
    output_tokens = sum(len(stamps) for stamps in times)
    first = [stamps[0] - arrival[0] for stamps, arrival in zip(times, arrivals, strict=True)]
    between = [b - a for stamps in times for a, b in itertools.pairwise(stamps)]
    return {
        "attention": attention,
        "requests": len(arrivals),
        "seconds": seconds,
        "output_tokens": output_tokens,
        "output_tokens_per_s": output_tokens / seconds,
        "tokens_per_s": (bench["prompt_tokens"] + output_tokens) / seconds,
        "time_to_first_token_ms": percentiles(first),
        "inter_token_ms": percentiles(between),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument(
        "--mixed", type=pathlib.Path, metavar="FILE", help="from `reprise bench --mixed --json`"
    )
    arguments = parser.parse_args()
    if arguments.mixed:
        bench = json.loads(arguments.mixed.read_bytes())
        figures = mixed_figures(random_model(arguments.shape), bench)
    else:
        figures = {"tokens_per_s": decode_rate(random_model(arguments.shape))}
    print(json.dumps({"model": arguments.shape, "version": transformers.__version__, **figures}))


if __name__ == "__main__":
    main()
