"""Many workloads, as uneven and as oddly named as those of a real cluster."""

import string
from dataclasses import dataclass
from random import Random
from uuid import UUID

from tests.simulation.workloads import App

SIZES = {2: 45, 3: 35, 4: 8, 6: 6, 10: 4, 20: 2}  # This is the percentage of Deployments of each.
START_SECONDS = (10, 10, 20, 30, 30, 60, 90, 120, 180)
SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # Kubernetes makes names of these.


def uneven_apps(pods):
    """Each budget lets one pod go at a time, or a tenth. `app-0` takes the requests."""
    rng, apps = Random(0), [App("app-0", 20, min_available=18)]
    while (left := pods - sum(app.replicas for app in apps)) > 0:
        replicas = max(2, min(left, *rng.choices(list(SIZES), list(SIZES.values()))))
        kept, start = replicas - max(1, replicas // 10), rng.choice(START_SECONDS)
        apps.append(App(f"app-{len(apps)}", replicas, min_available=kept, start_seconds=start))
    return apps


def unprepared_apps(count, replicas):
    """That many large ones, and as many single replicas. One in 50 is left for IP targets."""
    return [
        App(f"{name}-{n}", size, min_available=kept, stop_seconds=0, has_service=n % 50 != 1)
        for name, size, kept in (("app", replicas, replicas * 3 // 4), ("single", 1, 0))
        for n in range(count)
    ]


@dataclass
class RandomlyNamed(App):
    def pod(self, number, now, name=None):
        rng = Random(number)
        pod = super().pod(number, now, f"{self.owner_name}-{_word(rng, SUFFIX_LETTERS, 5)}")
        pod["metadata"]["uid"] = str(UUID(int=rng.getrandbits(128)))
        return pod


def randomly_named_apps(count):
    """Their pods' names are up to 63 characters long, and have no part in common."""
    rng = Random(0)
    return [
        RandomlyNamed(
            _word(rng, string.ascii_lowercase, rng.randint(30, 46)),
            replicas=2,
            revision=_word(rng, SUFFIX_LETTERS, 10),
        )
        for _ in range(count)
    ]


def _word(rng, letters, length):
    return "".join(rng.choices(letters, k=length))
