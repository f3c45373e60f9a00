#!/usr/bin/env python3
"""Times each operator through Reprise's public API and in PyTorch, both replayed from a graph."""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from harness.report import Case, print_row, print_summary, read_json, summarise, write_json

HERE = Path(__file__).resolve().parent


class Side:
    """A process that times one case for each line it is sent. If it dies, another is started."""

    def __init__(self, *command: str) -> None:
        self.command = command
        self.process = self.start()

    def start(self) -> "subprocess.Popen[bytes]":
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command, cwd=HERE, stdin=pipe, stdout=pipe, bufsize=0)

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if self.process.returncode is not None:
            self.process = self.start()
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
        line = self.process.stdout.readline()
        if not line:
            return {"error": f"the process ended with status {self.process.wait()}"}
        answer = dict(json.loads(line))
        if answer.pop("restart", False):
            self.close()
        return answer

    def measure(self, case: Case, milliseconds: float, threads: int = 0) -> dict[str, Any]:
        start = time.perf_counter()
        copies = case.ours.get("copies", 1) if milliseconds else 1
        options = {"milliseconds": milliseconds, "copies": copies, "threads": threads}
        answer = self.ask({**vars(case), **options})
        return {**answer, "wall_seconds": time.perf_counter() - start}

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()


def warm_up(side: Side, cases: list[Case]) -> None:
    """A first call loads kernels and builds cuDNN's plans, which takes far longer than timing."""
    for case in cases:
        side.measure(case, 0)


def fastest(*answers: dict[str, Any]) -> dict[str, Any]:
    """Of those that are not empty. One that failed is never hidden."""
    return min(
        filter(None, answers), key=lambda each: 0 if "error" in each else each["microseconds"]
    )


def part_of(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError("give a part and their number, such as 2/8")
    return int(found[1]), int(found[2])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filter", nargs="?", default="", help='a regular expression, such as "^Linear decode 1 "'
    )
    parser.add_argument("--device", default="cuda", help="cuda (the default), cuda:1 or cpu")
    parser.add_argument(
        "--program",
        type=Path,
        default=HERE.parents[1] / "build/bin/operator_benchmark",
        help="where operator_benchmark is, if not in build/bin",
    )
    parser.add_argument(
        "--milliseconds",
        type=float,
        default=20,
        help="how long to time each case (20); 0 only tries each, with one eager call",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(8, max(1, (os.cpu_count() or 1) // 2)),
        help="how many PyTorch processes warm up at once for a GPU (half the cores, at most 8)",
    )
    parser.add_argument(
        "--turns", type=int, default=1, help="time each side this often, and keep its fastest (1)"
    )
    parser.add_argument("--no-torch", action="store_true", help="time Reprise alone")
    parser.add_argument("--list", action="store_true", help="print the names of the cases")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    parser.add_argument(
        "--part", type=part_of, default=(1, 1), metavar="I/N", help="run the Ith of N parts"
    )
    parser.add_argument(
        "--update", action="store_true", help="keep and summarise the other cases in --json's file"
    )
    arguments = parser.parse_args()
    if arguments.update and not arguments.json:
        parser.error("--update needs --json")
    try:
        re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"the filter is not a regular expression: {error}")
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing: build with -DREPRISE_BUILD_BENCHMARKS=ON")
    if not arguments.milliseconds >= 0:
        parser.error("--milliseconds must not be negative")
    if min(arguments.jobs, arguments.turns) < 1:
        parser.error("--jobs and --turns must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: the folder {arguments.json.parent} does not exist")
    if not (arguments.no_torch or arguments.list or importlib.util.find_spec("torch")):
        parser.error(f"{sys.executable} has no PyTorch: install torch, or pass --no-torch")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    program = str(arguments.program.resolve())
    listing = subprocess.check_output([program, arguments.device, "--list"])
    listed = [Case(**case) for case in json.loads(listing)]
    read, copy = (
        next(case for case in listed if case.operator == name)
        for name in ("ReadLimit", "CopyLimit")
    )
    cases = [c for c in listed if c not in (read, copy) and re.search(arguments.filter, c.name)]
    part, parts = arguments.part
    cases = cases[len(cases) * (part - 1) // parts : len(cases) * part // parts]
    if not cases:
        sys.exit(f'No case matches "{arguments.filter}". See --list.')
    if arguments.list:
        print("\n".join(case.name for case in cases))
        return 0

    budget = arguments.milliseconds
    on_cpu = arguments.device.startswith("cpu")
    jobs = 0 if arguments.no_torch else 1 if on_cpu else min(arguments.jobs, len(cases))
    results = read_json(arguments.json, listed) if arguments.update else {}
    command = (sys.executable, "-m", "harness.torch_side", arguments.device, str(jobs))
    if on_cpu:
        # Otherwise PyTorch would map and fault in each large result anew.
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 40))
        # Two of its threads that wake on one core spin through each other's time slices.
        os.environ.update(OMP_PLACES="cores", OMP_PROC_BIND="close")
    theirs = [Side(*command) for _ in range(jobs)]
    ours = Side(program, arguments.device)
    with ThreadPoolExecutor(max(jobs, 1)) as threads:
        # Importing PyTorch takes as long as many of our cases, and leaves a GPU alone.
        imports = [threads.submit(side.ask, {}) for side in theirs]
        if on_cpu:
            wait(imports)
        read.ours = ours.measure(read, budget)
        if ours.process.returncode is not None:
            sys.exit(f'Nothing runs on "{arguments.device}". Choose another with --device.')
        copy.ours = ours.measure(copy, budget)
        for case in cases:
            if all(each.done() for each in imports):
                break
            case.ours = ours.measure(case, budget)
        if jobs > 1:
            print(f"Warming PyTorch up in {jobs} processes.", file=sys.stderr)
            for each in imports:
                each.result()
            list(threads.map(warm_up, theirs, (cases[job::jobs] for job in range(jobs))))

    # From here on, one process works at a time.
    for number, case in enumerate(cases):
        for turn in range(arguments.turns):
            if turn > 0 or not case.ours:
                case.ours = fastest(case.ours, ours.measure(case, budget))
            if theirs:
                answer = theirs[number % jobs].measure(case, budget, read.ours["threads"])
                case.torch = fastest(case.torch, answer)
        print_row(case, cases[number - 1] if number else None, read.rate)
        results[case.index] = case
        if arguments.json:
            write_json(arguments.json, list(results.values()), read, copy)
    summary = summarise(list(results.values()), read, copy)
    print_summary(summary)
    with ThreadPoolExecutor(jobs + 1) as threads:
        list(threads.map(Side.close, [ours, *theirs]))
    return 1 if summary["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
