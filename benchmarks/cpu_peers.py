#!/usr/bin/env python3
"""Times decode and prefill on the CPU in Reprise and its peers, one after the other.

All read the same checkpoint of random bf16 weights, which is made once in --work. PyTorch
runs it through transformers. OpenVINO runs it through OpenVINO GenAI with its own defaults, after
`optimum-cli` has exported it at the same weight width. llama.cpp runs a GGUF copy through
`llama-bench`. With `--engines reprise`, a dense model needs only the `reprise` program. Prints a
Markdown table of medians.
"""

import argparse
import dataclasses
import json
import os
import pathlib
import random
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import llama_cpp_peer

ENGINES = ("reprise", "pytorch", "openvino", "llama.cpp")


def shape(kind: str, *sizes: int, **rest: Any) -> dict[str, Any]:
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
    heads = ("num_attention_heads", "num_key_value_heads", "head_dim")
    return {"model_type": kind, **dict(zip(names + heads, sizes, strict=True)), **rest}


DENSE = {
    "smollm2-135m": shape("llama", 49152, 576, 1536, 30, 9, 3, 64, tie_word_embeddings=True),
    "llama-3.2-1b": shape("llama", 128256, 2048, 8192, 16, 32, 8, 64, tie_word_embeddings=True),
}
# Four layers of a large model, and the same part of its vocabulary.
MODELS = DENSE | {
    "qwen3-30b-a3b-cut": shape(
        "qwen3_moe", 12672, 2048, 6144, 4, 32, 4, 128, num_experts=128, moe_intermediate_size=768
    ),
    "qwen3.5-9b-cut": shape("qwen3_5_text", 31040, 4096, 12288, 4, 16, 4, 256),
}

# Reprise's --weights, and the flags with which optimum-cli gives the same width.
EXPORTS = {
    "plain": "--weight-format fp16",
    "packed": None,
    "int8": "--weight-format int8",
    "int4": "--weight-format int4 --ratio 1 --group-size 128 --all-layers"
    " --group-size-fallback adjust",
}


@dataclasses.dataclass
class Result:
    decode: float
    prefill: float
    read_limit: float = 0
    share_of_read_limit: float = 0


# Takes a prompt and a number of new tokens. Gives the seconds to the first, and for each later one.
Generate = Callable[[list[int], int], tuple[float, float]]


def load_pytorch(folder: str, threads: int) -> Generate:
    import torch
    import transformers

    torch.set_num_threads(threads)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)

    def generate(prompt: list[int], tokens: int) -> tuple[float, float]:
        ids, cache, times = torch.tensor([prompt]), None, [time.perf_counter()]
        with torch.inference_mode():
            for _ in range(tokens):
                out = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
                ids, cache = out.logits[:, -1:].argmax(-1), out.past_key_values
                times.append(time.perf_counter())
        return times[1] - times[0], (times[-1] - times[1]) / (tokens - 1)

    return generate


def load_openvino(folder: str, threads: int) -> Generate:
    import numpy
    import openvino
    import openvino_genai

    pipeline = openvino_genai.LLMPipeline(folder, "CPU", INFERENCE_NUM_THREADS=threads)

    def generate(prompt: list[int], tokens: int) -> tuple[float, float]:
        ids = openvino.Tensor(numpy.array([prompt], dtype=numpy.int64))
        result = pipeline.generate(ids, max_new_tokens=tokens, ignore_eos=True, do_sample=False)
        return result.perf_metrics.get_ttft().mean / 1e3, result.perf_metrics.get_tpot().mean / 1e3

    return generate


def time_peer(job: dict[str, Any]) -> Result:
    load = load_pytorch if job["engine"] == "pytorch" else load_openvino
    generate = load(job["folder"], job["threads"])

    def median(length: int, tokens: int, which: int) -> float:
        # A new prompt each time defeats any prefix cache. The first run warms up.
        prompts = [random.choices(range(10000), k=length) for _ in range(job["runs"] + 1)]
        generate(prompts.pop(), 2)
        return statistics.median(generate(prompt, tokens)[which] for prompt in prompts)

    step = median(job["prompt_tokens"], job["max_tokens"], 1)
    return Result(1 / step, job["prefill_tokens"] / median(job["prefill_tokens"], 2, 0))


def prefill_operations(name: str, tokens: int) -> float:
    """For each token of a dense model's prompt, without the head."""
    _, _, hidden, inner, layers, heads, kv_heads, size, *_ = DENSE[name].values()
    weights = hidden * (3 * inner + 2 * (heads + kv_heads) * size)
    return float(2 * layers * (weights + heads * size * tokens))


class Bench:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags

    def run(self, threads: int, *command: object) -> Any:
        words = [*shlex.split(self.flags.prefix), *map(str, command)]
        environment = os.environ | {"REPRISE_CPU_THREADS": str(threads)}
        done = subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    def made(self, name: str, make: Callable[[pathlib.Path], object]) -> pathlib.Path:
        """A folder in --work, which appears only once it is whole."""
        folder: pathlib.Path = self.flags.work / name
        if not folder.exists():
            partial = self.flags.work / f"{name}.partial"
            make(partial)
            partial.rename(folder)
        return folder

    def checkpoint(self, name: str) -> pathlib.Path:
        def make(folder: pathlib.Path) -> None:
            import torch
            import transformers

            config = transformers.AutoConfig.for_model(**MODELS[name])
            models: Any = transformers.AutoModelForCausalLM
            models.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)

        return self.made(name, make)

    def export(self, name: str, weights: str, export_flags: str) -> pathlib.Path:
        command = ["optimum-cli", "export", "openvino", "--task", "text-generation-with-past"]
        command += ["--model", str(self.checkpoint(name)), *export_flags.split()]
        return self.made(
            f"{name}.openvino.{weights}",
            lambda folder: subprocess.run([*command, folder], stdout=sys.stderr, check=True),
        )

    def reprise(self, name: str, weights: str, threads: int) -> Result:
        flags = self.flags
        alone = name in DENSE and flags.engines == ["reprise"]
        model = ("--shape", name) if alone else ("--model", self.checkpoint(name))

        def bench(length: int, tokens: int) -> Any:
            command = (flags.bin / "reprise", "bench", "--json", "--device", "cpu", *model)
            sizes = ("--prompt-tokens", length, "--max-tokens", tokens, "--runs", flags.runs)
            return self.run(threads, *command, "--weights", weights, *sizes)

        decode = bench(flags.prompt_tokens, flags.max_tokens)
        same = flags.prefill_tokens == flags.prompt_tokens
        prefill = decode if same else bench(flags.prefill_tokens, 2)
        return Result(
            decode["decode_tokens_per_s"],
            prefill["prefill_tokens_per_s"],
            decode["read_limit_bytes_per_s"],
            decode["fraction_of_read_limit"],
        )

    def llama_cpp(self, name: str, weights: str, threads: int) -> Result:
        flags = self.flags
        folder = self.made(
            f"{name}.gguf.{weights}",
            lambda folder: llama_cpp_peer.convert(self.checkpoint(name), weights, folder),
        )

        def bench(*sizes: object) -> float:
            command = llama_cpp_peer.command(folder, threads, flags.runs)
            return llama_cpp_peer.tokens_per_second(self.run(threads, *command, *sizes))

        decode = bench("-p", 0, "-d", flags.prompt_tokens, "-n", flags.max_tokens)
        return Result(decode, bench("-p", flags.prefill_tokens, "-n", 0))

    def measure(self, engine: str, name: str, weights: str, threads: int) -> Result | None:
        """None if the engine has no such weights."""
        export_flags = EXPORTS[weights]
        if engine == "reprise":
            return self.reprise(name, weights, threads)
        if engine == "llama.cpp" and weights in llama_cpp_peer.TYPES and name in DENSE:
            return self.llama_cpp(name, weights, threads)
        if engine == "pytorch" and weights == "plain":
            folder = self.checkpoint(name)
        elif engine == "openvino" and export_flags and name in DENSE:
            folder = self.export(name, weights, export_flags)
        else:
            return None
        sizes = ("prompt_tokens", "max_tokens", "prefill_tokens", "runs")
        job = {"engine": engine, "folder": str(folder), "threads": threads}
        job |= {size: getattr(self.flags, size) for size in sizes}
        # A process of its own, so that no engine's threads outlive its turn.
        return Result(**self.run(threads, sys.executable, __file__, "--job", json.dumps(job)))

    def peak(self, threads: int) -> float:
        """0 where it is not known."""
        program = self.flags.bin / "cpu_peak"
        return float(self.run(threads, program)) if program.exists() else 0

    def print_rows(self, name: str, weights: str, threads: int) -> None:
        peak = self.peak(threads) if name in DENSE else 0
        ours = None
        for engine in self.flags.engines:
            result = self.measure(engine, name, weights, threads)
            if result is None:
                continue
            decode, prefill = f"{result.decode:.1f}", f"{result.prefill:.0f}"
            read = arithmetic = ""
            if engine == "reprise":
                ours = result
                read = f"{result.share_of_read_limit:.0%} of {result.read_limit / 1e9:.0f} GB/s"
            elif ours:
                decode += f" (Reprise {ours.decode / result.decode:.2f}x)"
                prefill += f" (Reprise {ours.prefill / result.prefill:.2f}x)"
            if peak:
                rate = result.prefill * prefill_operations(name, self.flags.prefill_tokens)
                arithmetic = f"{rate / peak:.0%} of {peak / 1e9:.0f} GFLOP/s"
            print_row(name, weights, threads, engine, decode, read, prefill, arithmetic)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    build = pathlib.Path(__file__).resolve().parents[1] / "build"
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(DENSE), help="shapes")
    add("--weights", nargs="+", choices=EXPORTS, default=["plain"], help="formats")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="in this order")
    add("--threads", nargs="+", type=int, help="counts to sweep, or one for each core")
    add("--prompt-tokens", type=int, default=64, help="before the timed decode steps")
    add("--max-tokens", type=int, default=128, help="decoded")
    add("--prefill-tokens", type=int, default=512, help="in the timed prompt")
    add("--runs", type=int, default=3, help="after one to warm up")
    add("--bin", type=pathlib.Path, default=build / "bin", help="holds reprise, and any cpu_peak")
    add("--work", type=pathlib.Path, default=build / "cpu_peers", help="keeps the checkpoints")
    add("--prefix", default="", help="a command to run each timed program under, such as numactl")
    add("--job", type=json.loads, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.job:
        print(json.dumps(dataclasses.asdict(time_peer(flags.job))))
        return
    if flags.max_tokens < 2 or min(flags.runs, flags.prompt_tokens, flags.prefill_tokens) < 1:
        parser.error("--max-tokens must be at least 2, and the other counts at least 1")
    titles = ("Model", "Weights", "Threads", "Engine", "Decode, tokens/s", "Read limit")
    print_row(*titles, "Prefill, tokens/s", "Arithmetic peak")
    print_row(*["---"] * 8)
    try:
        for name in flags.models:
            for weights in flags.weights:
                for threads in flags.threads or [count_cores()]:
                    Bench(flags).print_rows(name, weights, threads)
    except (OSError, ImportError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"{error}; docs/cpu.md says what each engine needs") from None


def count_cores() -> int:
    """Those that this process may use, counting each once however many threads it runs."""
    cpus = pathlib.Path("/sys/devices/system/cpu")
    lists = (cpus / f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0))
    return len({siblings.read_text() for siblings in lists})


if __name__ == "__main__":
    main()
