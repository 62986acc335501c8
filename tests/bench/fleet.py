"""Up to a thousand nodes in virtual time, with calls that take time and meet rate limits."""

import gc
import json
import time

from tests.simulation.cases import CASES

# Python's default would go through a hundred thousand pods again and again.
ALLOCATIONS_PER_COLLECTION = 200_000


def measure(names, size=1):
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    figures = {}
    for name in names:
        started = time.process_time()
        figures[name] = CASES[name](size)
        spent = time.process_time() - started
        print(f"{name}, in {spent:.0f} s of CPU: {json.dumps(figures[name])}", flush=True)
        gc.collect()
    return figures
