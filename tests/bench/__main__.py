"""`make bench`: measures Handover, and writes docs/benchmarks.json and docs/benchmarks.svg."""

import argparse
import asyncio
import json
import os
import platform
from pathlib import Path

from handover_lab import toolchain
from handover_lab.cluster.control_plane import ControlPlane
from tests.bench import (
    attached,
    chart,
    cold_start,
    counts,
    crowd,
    doctor_memory,
    fleet,
    orderings,
    real_fleet,
    scale,
    targets,
)
from tests.simulation.cases import CASES

LAB_PARTS = {
    "crowd": crowd.measure,
    "scale": scale.measure,
    "attached": attached.measure,
    "real_fleet": real_fleet.measure,
}
PARTS = ["orderings", *LAB_PARTS, "cold_start", "counts", "doctor_memory", "fleet"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="keep the other figures")
    parser.add_argument("--output", type=Path, default=Path("docs/benchmarks.json"))
    parser.add_argument(
        "--case", choices=CASES, action="append", help="only this case of the part fleet"
    )
    parser.add_argument(
        "--size", type=float, help="scale the fleet's cases, as by 0.2, and only print the figures"
    )
    parser.add_argument(
        "--runs", type=int, default=orderings.RUNS, help="for each method of the part orderings"
    )
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.size is not None:
        if not 0.01 <= options.size <= 1:
            parser.error("--size must be from 0.01 to 1")
        report(targets.compare_fleet(fleet.measure(options.case or CASES, options.size)))
        return
    parts = options.only or (["fleet"] if options.case else PARTS)
    if parts != ["fleet"] and (reason := toolchain.unsupported()):
        parser.exit(1, f"{reason}\n")

    figures = json.loads(options.output.read_text()) if options.output.exists() else {}
    figures["machine"] = (
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    )
    for part in parts:
        print(f"Measuring {part}", flush=True)
        if part in LAB_PARTS:
            with ControlPlane() as plane:
                figures[part] = asyncio.run(LAB_PARTS[part](plane))
        elif part == "orderings":
            figures[part] = orderings.measure(options.runs)
        elif part == "fleet":
            figures[part] = figures.get(part, {}) | fleet.measure(options.case or CASES)
        elif part == "doctor_memory":
            figures[part] = doctor_memory.measure()
        else:
            figures[part] = (
                cold_start.measure() if part == "cold_start" else counts.measure(figures)
            )
        if part != "fleet":  # The fleet prints each case as it ends.
            print(json.dumps(figures[part]), flush=True)
        options.output.write_text(json.dumps(figures, indent=1) + "\n")

    if parts == ["fleet"]:
        report(targets.compare_fleet({n: figures["fleet"][n] for n in options.case or CASES}))
    elif all(part in figures for part in PARTS):
        options.output.with_suffix(".svg").write_text(chart.draw(figures["orderings"]))
        report(targets.compare(figures))


def report(comparisons):
    for name, measured, limit in comparisons:
        verdict = "met   " if measured <= limit else "MISSED"
        print(f"{verdict} {name}: {measured:.3g} (at most {limit})")


if __name__ == "__main__":
    main()
