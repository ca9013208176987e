"""Time callables side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

Job = Callable[[], object]


def once(job: Job) -> float:
    """Seconds for one call."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def interleaved(jobs: Mapping[str, Job], rounds: int = 9, burst: float = 0.02) -> dict[str, float]:
    """Each job's median seconds per call. They take turns, so that drift affects all alike."""
    repeats = {}
    for name, job in jobs.items():
        job()  # compiles, and warms caches
        repeats[name] = max(1, round(burst / once(job)))
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            samples[name].append(statistics.median(once(job) for _ in range(repeats[name])))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def finalists(jobs: Mapping[str, Job]) -> dict[str, Job]:
    """The jobs that come within three times of the fastest in a short heat."""
    seconds = {name: min(once(job), once(job)) for name, job in jobs.items()}
    return {name: job for name, job in jobs.items() if seconds[name] <= 3 * min(seconds.values())}
