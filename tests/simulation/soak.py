"""`make soak`: every case of exhaustion and of loss, then many refreshes from fresh seeds."""

import argparse
import gc
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.exhaustion import exhaust
from tests.simulation.refreshes import draw, play_any
from tests.simulation.unanswered import EVERY_CASE, play_unanswered

REPORT_EVERY = 250


def play_seed(seed):
    try:
        world = play_any(case := draw(seed))
    except Exception as error:
        print(f"FAILED --seed {seed}: {error!r} in {case}", flush=True)
        return Counter(refreshes=1, failed=1)
    return Counter(refreshes=1, hooks=len(world.autoscaling.actions), crashes=world.crashes)


def run_refreshes(pool, first_seed, refreshes):
    """Returns whether every promise held."""
    print(f"Seed {first_seed}", flush=True)
    total, started = Counter(), time.monotonic()
    for counts in pool.map(play_seed, range(first_seed, first_seed + refreshes)):
        total += counts
        if total["refreshes"] % REPORT_EVERY == 0:
            print(f"{total['refreshes']} refreshes so far", flush=True)
    print(
        f"{total['refreshes']} refreshes, {total['hooks']} hooks and {total['crashes']} crashes "
        f"in {time.monotonic() - started:.0f} s: {total['failed']} failed."
    )
    return not total["failed"]


def loses_nothing(case):
    try:
        play_unanswered(case)
    except Exception as error:
        print(f"FAILED {case}: {error!r}", flush=True)
        return False
    return True


def run_losses(pool):
    """Returns whether nothing was lost."""
    kept = list(pool.map(loses_nothing, EVERY_CASE))
    print(f"{len(kept)} losses left unanswered for 60 hours: {kept.count(False)} failed.")
    return all(kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refreshes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--only", choices=("exhaustion", "losses", "refreshes"))
    parser.add_argument("--cases", default="", help="a pattern for the cases of exhaustion to play")
    parser.add_argument("--repeats", action="store_true", help="also spoil a wait's later polls")
    options = parser.parse_args()
    # By default, Python would search each world for garbage again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    pool, held = ProcessPoolExecutor(options.processes), True
    try:
        if options.only in (None, "exhaustion"):
            held = exhaust(options.cases, pool.map, repeats=options.repeats)
        if options.only in (None, "losses"):
            held &= run_losses(pool)
        if options.only in (None, "refreshes"):
            held &= run_refreshes(pool, options.seed, options.refreshes)
    finally:
        pool.shutdown(cancel_futures=True)
    sys.exit(0 if held else "Some cases failed, or none matched.")


if __name__ == "__main__":
    main()
