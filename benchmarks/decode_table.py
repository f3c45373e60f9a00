#!/usr/bin/env python3
"""Times batch-1 decoding in each weight format and in transformers, and draws the README's chart.

It saves the figures as JSON, prints them as a Markdown table and draws them as SVG. The chart needs
matplotlib, and the peer needs PyTorch and transformers.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
SHAPES = ["qwen3-0.6b", "llama-3.2-1b", "llama-3.1-8b"]
PEER = "transformers"

# Of middling lightness, so that one picture serves light and dark pages.
INK = "#757d88"
LOSSLESS = "#2f81f7"
LOSSY = "#d9822b"
ROWS = {
    PEER: ("transformers {version}, bf16", "#98a0aa"),
    "plain": ("Reprise, bf16", LOSSLESS),
    "packed": ("Reprise, packed (lossless)", LOSSLESS),
    "int8": ("Reprise, int8 (lossy)", LOSSY),
    "int4": ("Reprise, int4 (lossy)", LOSSY),
}
FORMATS = [row for row in ROWS if row != PEER]


def run_for_json(*command: str | Path) -> Json | None:
    """None if the command fails, which leaves a gap in the table."""
    words = [str(word) for word in command]
    print(shlex.join(words), file=sys.stderr)
    process = subprocess.run(words, stdout=subprocess.PIPE, check=False)
    if process.returncode != 0:
        print(f"it failed with status {process.returncode}", file=sys.stderr)
        return None
    return dict(json.loads(process.stdout))


def measure(options: argparse.Namespace) -> bool:
    """Saves the figures after each run, and returns whether all of them succeeded."""
    figures: Json = {"tokens_per_s": {shape: {} for shape in options.shapes}, "bf16_limit": {}}
    runs = [(row, shape) for row in options.weights for shape in options.shapes]
    runs += [] if options.no_peer else [(PEER, shape) for shape in options.shapes]
    failed = 0
    for row, shape in runs:
        if row == PEER:
            command = [sys.executable, HERE / "transformers_peer.py", shape]
        else:
            command = [options.reprise, "bench", "--json", "--shape", shape, "--weights", row]
        result = run_for_json(*command, "--device", options.device)
        if result is None:
            failed += 1
            continue
        if row == PEER:
            rate = result["tokens_per_s"]
            figures["transformers_version"] = result["version"]
        else:
            rate = result["decode_tokens_per_s"]
            figures["device"] = result["device_name"]
        if row == "plain":
            figures["bf16_limit"][shape] = round(rate / result["fraction_of_read_limit"], 1)
        figures["tokens_per_s"][shape][row] = round(rate, 1)
        options.figures.write_text(json.dumps(figures, indent=2) + "\n")
    if failed == len(runs):
        raise SystemExit("every run failed, so no file was written")
    return failed == 0


def row_labels(figures: Json) -> dict[str, str]:
    """Of the rows that have a figure."""
    return {
        row: label.format(version=figures.get("transformers_version"))
        for row, (label, _) in ROWS.items()
        if any(row in rates for rates in figures["tokens_per_s"].values())
    }


def title(shape: str) -> str:
    return shape[0].upper() + shape[1:-1] + shape[-1].upper()


def describe(rates: dict[str, float], row: str) -> str:
    if row not in rates:
        return "not measured"
    number = f"{rates[row]:,.0f}" if rates[row] >= 100 else f"{rates[row]:.1f}"
    return (
        f"{number} ({rates[row] / rates[PEER]:.1f}×)" if PEER in rates and row != PEER else number
    )


def print_table(figures: Json) -> None:
    shapes = figures["tokens_per_s"]
    print("| Tokens/s |", " | ".join(map(title, shapes)), "|")
    print("|---" * (len(shapes) + 1) + "|")
    for row, label in row_labels(figures).items():
        print(f"| {label} |", " | ".join(describe(rates, row) for rates in shapes.values()), "|")


def draw(figures: Json, file: Path) -> None:
    """A panel for each shape, each on its own scale."""
    matplotlib.rcdefaults()
    # The salt makes the same figures give the same file.
    matplotlib.rcParams.update({"font.size": 10.5, "text.color": INK, "svg.hashsalt": "reprise"})
    shapes = figures["tokens_per_s"]
    labels = row_labels(figures)
    size = (max(2.2 + 2.6 * len(shapes), 7), 1.1 + 0.34 * len(labels))
    chart = Figure(figsize=size, layout="constrained")
    panels = chart.subplots(1, len(shapes), sharey=True, squeeze=False)[0]
    for panel, (shape, rates) in zip(panels, shapes.items(), strict=True):
        values = [rates.get(row, 0) for row in labels]
        colours = [ROWS[row][1] for row in labels]
        bars = panel.barh(list(labels.values()), values, height=0.68, color=colours)
        panel.bar_label(bars, [describe(rates, row) for row in labels], padding=4)
        panel.set_xlim(0, 1.7 * max(values) or 1)
        panel.set_xticks([])
        panel.set_title(title(shape), loc="left", fontsize=11.5, fontweight="bold")
        panel.tick_params(length=0, pad=6, labelcolor=INK)
        panel.spines[:].set_visible(False)
    panels[0].invert_yaxis()
    device = f", on {figures['device']}" if "device" in figures else ""
    chart.supxlabel(f"Tokens/s in batch-1 decoding{device}", fontsize=10.5)
    chart.savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", default=SHAPES, metavar="SHAPE", help="default: %(default)s")
    add("--weights", nargs="+", default=FORMATS, choices=FORMATS, help="default: all")
    add("--no-peer", action="store_true", help="leave out transformers")
    add("--device", default="cuda", help="cuda (the default), cuda:N or cpu")
    add("--reprise", type=Path, default=HERE.parent / "build/bin/reprise", metavar="PROGRAM")
    add("--figures", type=Path, default=HERE.parent / "docs/decode.json", metavar="FILE")
    add("--chart", type=Path, default=HERE.parent / "docs/decode.svg", metavar="FILE")
    add("--redraw", action="store_true", help="measure nothing, and use the saved figures")
    options = parser.parse_args()
    for file in (options.figures, options.chart):
        if not file.parent.is_dir():
            parser.error(f"there is no folder {file.parent}")
    if options.redraw and not options.figures.is_file():
        parser.error(f"there is no {options.figures}; run without --redraw first")
    if not options.redraw and not options.reprise.is_file():
        parser.error(f"there is no {options.reprise}; run scripts/test, or give --reprise")
    options.reprise = options.reprise.absolute()

    complete = options.redraw or measure(options)
    figures = json.loads(options.figures.read_bytes())
    print_table(figures)
    draw(figures, options.chart)
    if not complete:
        raise SystemExit("some runs failed, and their figures are missing")


if __name__ == "__main__":
    main()
