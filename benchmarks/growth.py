#!/usr/bin/env python3
"""Times the command line on each kind of input at one size and at ten times that size.

The models are tiny, so that the input sets the cost. It prints a Markdown table of seconds and peak
resident memory on the CPU, and needs GNU time.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from corners import row, run, words
from random_checkpoint import Shape, write_checkpoint, write_tokenizer

TINY = Shape(1000, 256, 256, 1)
ONE_TOKEN = ["generate", "--prompt", "a", "--max-tokens", "1"]


def write_model(folder: Path, shape: Shape = TINY) -> None:
    write_checkpoint(folder, shape)
    write_tokenizer(folder, shape.vocabulary)


def text(count: int) -> str:
    return " ".join(words(count, random.Random(count)))


def generate(folder: Path, requests: list[dict[str, Any]], tokens: int) -> list[str]:
    write_model(folder)
    path = folder / "requests"
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return ["generate", "--requests", str(path), "--max-tokens", str(tokens), "--ignore-eos"]


def with_experts(folder: Path, count: int) -> list[str]:
    write_model(folder, replace(TINY, intermediate=8, layers=count // 128, experts=128))
    return ONE_TOKEN


def with_vocabulary(folder: Path, count: int) -> list[str]:
    write_model(folder, replace(TINY, vocabulary=count))
    return ONE_TOKEN


def with_members(folder: Path, count: int) -> list[str]:
    write_model(folder)
    path = folder / "config.json"
    labels = {str(index): f"LABEL_{index}" for index in range(count)}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"id2label": labels}))
    return ONE_TOKEN


def with_words(folder: Path, count: int) -> list[str]:
    write_model(folder)
    (folder / "text").write_text(text(count))
    return ["perplexity", "--file", str(folder / "text"), "--max-context", "512"]


def with_requests(folder: Path, count: int) -> list[str]:
    return generate(folder, [{"prompt": word} for word in text(count).split()], 8)


def with_stops(folder: Path, count: int) -> list[str]:
    stops = [f"{word}{index}!" for index, word in enumerate(text(count).split())]
    return generate(folder, [{"prompt": "a", "stop": stops}] * 32, 1000)


def with_messages(folder: Path, count: int) -> list[str]:
    turns = [{"role": role, "content": text(10)} for role in ["user", "assistant"] * (count // 2)]
    return generate(folder, [{"messages": turns}], 1)


# Each writes a model and its input to a new folder, and gives the command that reads them.
INPUTS: list[tuple[str, int, Callable[[Path, int], list[str]]]] = [
    ("experts, of three tensors each", 6144, with_experts),
    ("tokens in the vocabulary", 100_000, with_vocabulary),
    ("members in `config.json`", 100_000, with_members),
    ("words for `perplexity`", 100_000, with_words),
    ("requests", 10_000, with_requests),
    ("stop strings in each of 32 requests", 1000, with_stops),
    ("messages in a chat", 200, with_messages),
]


def measure(reprise: Path, write: Callable[[Path, int], list[str]], count: int) -> str:
    with tempfile.TemporaryDirectory() as work:
        model, peak = Path(work, "model"), Path(work, "peak")
        command = [reprise, *write(model, count), "--model", model, "--device", "cpu"]
        # A child of this process would report this one's peak if that were higher.
        seconds = run("time", "-f", "%M", "-o", peak, *command).total
        return f"{seconds:.2f} s, {int(peak.read_text()) * 1024 / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parent.parent / "build/bin/reprise"
    parser.add_argument("--reprise", type=Path, default=built)
    reprise = parser.parse_args().reprise
    print("| Input | That many | Ten times as many |\n|---|---|---|")
    for name, count, write in INPUTS:
        row(f"{count:,} {name}", *(measure(reprise, write, size) for size in (count, 10 * count)))


if __name__ == "__main__":
    main()
