#!/usr/bin/env python3
"""Times transformers as `reprise bench --shape` times Reprise.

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
WARM_UP_TOKENS = 4

# transformers leaves out its attention mask when the name has "flash" in it.
TORCH_FLASH = "torch_flash"

# model_type, hidden, intermediate, layers, heads, KV heads, head size, vocabulary, tied head
SHAPES = {
    "smollm2-135m": ("llama", 576, 1536, 30, 9, 3, 64, 49152, True),
    "qwen3-0.6b": ("qwen3", 1024, 3072, 28, 16, 8, 128, 151936, True),
    "llama-3.2-1b": ("llama", 2048, 8192, 16, 32, 8, 64, 128256, True),
    "llama-3.1-8b": ("llama", 4096, 14336, 32, 32, 8, 128, 128256, False),
}


def random_model(shape: str, device: str) -> Any:
    family, hidden, intermediate, layers, heads, kv_heads, head_size, words, tied = SHAPES[shape]
    config = transformers.AutoConfig.for_model(
        family,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_size,
        vocab_size=words,
        tie_word_embeddings=tied,
    )
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def decode_rate(model: Any) -> float:
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS), device=model.device)
    cache = transformers.StaticCache(config=model.config, max_cache_len=PROMPT_TOKENS + NEW_TOKENS)

    def seconds_for(tokens: int) -> float:
        cache.reset()
        torch.get_device_module(model.device).synchronize()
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


def torch_flash_attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: None, **batch: Any
) -> tuple[Any, None]:
    """transformers' paged attention on the FlashAttention-2 kernel that comes with PyTorch.

    Without the flash-attn package transformers would use sdpa, which scores every query against
    the keys of every request in the batch.
    """
    key, value = batch["cache"].update(
        key, value, module.layer_idx, batch["read_index"], batch["write_index"]
    )
    output, *_ = torch.ops.aten._flash_attention_forward(
        query[0].transpose(0, 1).contiguous(),
        key.contiguous(),
        value.contiguous(),
        batch["cu_seq_lens_q"],
        batch["cu_seq_lens_k"],
        batch["max_seqlen_q"],
        batch["max_seqlen_k"],
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=module.scaling,
    )
    return output, None


def batching_manager(model: Any, attention: str, overrides: dict[str, Any]) -> Any:
    # Random prompts share no blocks. The cache takes the memory that is left.
    settings: dict[str, Any] = {"allow_block_sharing": False, "max_batch_tokens": 8192}
    if model.device.type == "cpu":
        settings["max_memory_percent"] = 0.2
    if attention == TORCH_FLASH:
        transformers.AttentionInterface.register(f"paged|{attention}", torch_flash_attention)
        # set_attn_implementation would look for a package of that name.
        model.config._attn_implementation = f"paged|{attention}"
        # This path has a graph for each pair of query and cache lengths, so about every second step
        # would be a capture. Large batches spread the cost of eager launches instead.
        settings |= {"use_cuda_graph": False, "use_async_batching": True}
    else:
        model.set_attn_implementation(f"paged|{attention}")
    return model.init_continuous_batching(
        transformers.GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0),
        transformers.ContinuousBatchingConfig(**settings | overrides),
    )


def run_arrivals(manager: Any, arrivals: list[Any], limit: float) -> tuple[float, dict[int, Any]]:
    """Gives the time of the start, and the requests' results after at most `limit` seconds."""
    words = range(manager.model.config.vocab_size)
    prompts = [random.choices(words, k=tokens) for _, tokens, _ in arrivals]
    start = time.perf_counter()

    def until(seconds: float) -> float:
        return max(start + seconds - time.perf_counter(), 0)

    for index, (seconds, _, new_tokens) in enumerate(arrivals):
        if seconds >= limit:
            break
        time.sleep(until(seconds))
        manager.add_request(prompts[index], str(index), new_tokens, record_timestamps=True)

    results: dict[int, Any] = {}
    while len(results) < len(arrivals) and until(limit) > 0:
        result = manager.get_result(timeout=min(until(limit), 1))
        if result is None:
            if not manager.is_running():
                raise SystemExit("transformers' generation thread has stopped")
        elif result.error:
            raise SystemExit(f"transformers failed a request: {result.error}")
        else:
            results[int(result.request_id)] = result
    if len(results) < len(arrivals):
        manager.stop(hard_stop=True)  # Fails the other requests, each with its tokens so far.
        while result := manager.get_result(timeout=0):
            results.setdefault(int(result.request_id), result)
    return start, results


def percentiles(seconds: list[float]) -> dict[str, float] | None:
    """By nearest rank, in milliseconds."""
    if not seconds:
        return None
    ordered = sorted(seconds)
    return {f"p{p}": 1e3 * ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 90, 99)}


def summary(
    arrivals: list[Any], start: float, results: dict[int, Any], limit: float
) -> dict[str, Any]:
    """Counts the tokens that came within the limit, also those of requests that did not finish."""
    done = preempted = prompt_tokens = output_tokens = 0
    last = 0.0
    first: list[float] = []
    between: list[float] = []
    for index, result in results.items():
        arrival, prompt_length, new_tokens = arrivals[index]
        times = [stamp - start for stamp in result.timestamps if stamp - start <= limit]
        # A preemption drops the times of the tokens before it.
        untimed = len(result.generated_tokens) - len(result.timestamps)
        tokens = untimed + len(times)
        done += tokens == new_tokens
        preempted += untimed > 0
        output_tokens += tokens
        prompt_tokens += prompt_length if tokens else 0
        last = max([last, *times])
        if times and not untimed:
            first.append(times[0] - arrival)
        between += [b - a for a, b in itertools.pairwise(times)]
    finished = done == len(arrivals)
    seconds = last if finished else limit
    return {
        "finished": finished,
        "requests": len(arrivals),
        "finished_requests": done,
        "preempted_requests": preempted,
        "seconds": seconds,
        "prompt_tokens": prompt_tokens,
        "output_tokens": output_tokens,
        "output_tokens_per_s": output_tokens / seconds,
        "tokens_per_s": (prompt_tokens + output_tokens) / seconds,
        "time_to_first_token_ms": percentiles(first),
        "inter_token_ms": percentiles(between),
    }


def mixed_figures(manager: Any, arrivals: list[Any], limit: float) -> dict[str, Any]:
    manager.warmup()
    if manager.model.device.type == "cuda":
        stream = manager.batch_processor.inputs_and_outputs.compute_stream
        # Leaves one large block with the allocator, so that growing steps do not call cudaMalloc.
        with torch.cuda.stream(stream):
            torch.empty(torch.cuda.mem_get_info()[0] // 2, dtype=torch.uint8, device="cuda")
    manager.start()
    try:
        # Loads the kernels of long and short steps.
        run_arrivals(manager, [(0, size, WARM_UP_TOKENS) for _, size, _ in arrivals[:32]], math.inf)
        start, results = run_arrivals(manager, arrivals, limit)
    finally:
        if manager.is_running():
            manager.stop(hard_stop=True)
    used = manager.continuous_batching_config
    names = ("use_cuda_graph", "use_async_batching", "max_batch_tokens", "max_requests_per_batch")
    settings = {name: getattr(used, name) for name in (*names, "num_blocks", "block_size")}
    return {"batching": settings, **summary(arrivals, start, results, limit)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--device", default="cuda", help="as PyTorch names it (default: cuda)")
    parser.add_argument(
        "--mixed", type=pathlib.Path, metavar="FILE", help="from `reprise bench --mixed --json`"
    )
    mixed = parser.add_argument_group("with --mixed")
    mixed.add_argument(
        "--give-up-after",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="stop this long after the first arrival, and report what was done by then",
    )
    mixed.add_argument(
        "--attention",
        default=TORCH_FLASH,
        help="%(default)s (the default; needs a GPU), flash_attention_3 if installed, or sdpa",
    )
    mixed.add_argument(
        "--batching",
        type=json.loads,
        default={},
        metavar="JSON",
        help="an object of ContinuousBatchingConfig's fields",
    )
    arguments = parser.parse_args()
    if arguments.give_up_after <= 0:
        parser.error("--give-up-after must be above 0")
    if arguments.give_up_after < math.inf and not arguments.mixed:
        parser.error("--give-up-after needs --mixed")

    if arguments.mixed:
        arrivals = json.loads(arguments.mixed.read_bytes())["workload"]
        model = random_model(arguments.shape, arguments.device)
        manager = batching_manager(model, arguments.attention, arguments.batching)
        figures = mixed_figures(manager, arrivals, arguments.give_up_after)
        figures["attention"] = arguments.attention
    else:
        figures = {"tokens_per_s": decode_rate(random_model(arguments.shape, arguments.device))}
    print(json.dumps({"model": arguments.shape, "version": transformers.__version__, **figures}))


if __name__ == "__main__":
    main()
