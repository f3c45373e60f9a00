#!/usr/bin/env python3
"""Times transformers on a GPU as `reprise bench --shape` times Reprise.

The model has random bf16 weights, and decodes greedily with a static cache, which transformers
compiles and replays as CUDA graphs. Prints one JSON line.
"""

import argparse
import json
import statistics
import time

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


def decode_rate(shape: str) -> float:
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
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompt = torch.randint(vocabulary, (1, PROMPT_TOKENS))
    cache = transformers.StaticCache(config=config, max_cache_len=PROMPT_TOKENS + NEW_TOKENS)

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    shape = parser.parse_args().shape
    rate = decode_rate(shape)
    print(json.dumps({"model": shape, "version": transformers.__version__, "tokens_per_s": rate}))


if __name__ == "__main__":
    main()
