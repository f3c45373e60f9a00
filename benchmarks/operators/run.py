#!/usr/bin/env python3
"""Times each operator through Reprise's public API and in PyTorch, both replayed from a graph."""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.report import Case, print_summary, print_table, summarise

HERE = Path(__file__).resolve().parent


class Side:
    """A process that times one case for each line it is sent. If it dies, another is started."""

    def __init__(self, *command: str) -> None:
        self.command = command
        self.process = self.start()

    def start(self) -> "subprocess.Popen[bytes]":
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command, cwd=HERE, stdin=pipe, stdout=pipe, bufsize=0)

    def measure(self, case: Case, milliseconds: float) -> dict[str, Any]:
        if self.process.returncode is not None:
            self.process = self.start()
        assert self.process.stdin and self.process.stdout
        request = dataclasses.asdict(case)
        request.update(milliseconds=milliseconds, copies=case.ours.get("copies", 1))
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
        line = self.process.stdout.readline()
        if not line:
            return {"error": f"the process ended with status {self.process.wait()}"}
        answer = dict(json.loads(line))
        if answer.pop("restart", False):
            self.close()
        return answer

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()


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
    parser.add_argument("--no-torch", action="store_true", help="time Reprise alone")
    parser.add_argument("--list", action="store_true", help="print the names of the cases")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    arguments = parser.parse_args()
    try:
        re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"the filter is not a regular expression: {error}")
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing: build with -DREPRISE_BUILD_BENCHMARKS=ON")
    if not arguments.milliseconds >= 0:
        parser.error("--milliseconds must not be negative")
    if not (arguments.no_torch or arguments.list or importlib.util.find_spec("torch")):
        parser.error(f"{sys.executable} has no PyTorch: install torch, or pass --no-torch")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    program = str(arguments.program.resolve())
    listed = [Case(**case) for case in json.loads(subprocess.check_output([program, "--list"]))]
    read, copy = (
        next(case for case in listed if case.operator == name)
        for name in ("ReadLimit", "CopyLimit")
    )
    cases = [c for c in listed if c not in (read, copy) and re.search(arguments.filter, c.name)]
    if not cases:
        sys.exit(f'No case matches "{arguments.filter}". See --list.')
    if arguments.list:
        print("\n".join(case.name for case in cases))
        return 0

    # PyTorch starts first, because its import takes as long as many of our cases.
    theirs = None
    if not arguments.no_torch:
        theirs = Side(sys.executable, "-m", "harness.torch_side", arguments.device)
    ours = Side(program, arguments.device)
    read.ours = ours.measure(read, arguments.milliseconds)
    if ours.process.returncode is not None:
        sys.exit(f'Nothing runs on "{arguments.device}". Choose another with --device.')
    for case in [copy, *cases]:
        case.ours = ours.measure(case, arguments.milliseconds)
    ours.close()
    if theirs:
        for case in cases:
            case.torch = theirs.measure(case, arguments.milliseconds)
        theirs.close()

    summary = summarise(cases, read, copy)
    print_table(cases, read.rate)
    print_summary(summary)
    if arguments.json:
        results = {**summary, "cases": [dataclasses.asdict(case) for case in cases]}
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    return 1 if summary["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
