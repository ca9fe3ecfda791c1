"""Follow the running chapters cell by cell, and estimate how long the build will still take."""

import heapq
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tqdm import tqdm

BAR_FORMAT = "{l_bar}{bar:10}| {elapsed} gone{postfix}"
# This machine is taken to have run this many seconds at the expected pace, which steadies it.
_PRIOR_SECONDS = 10


@dataclass
class Timing:
    """How far a chapter has got.

    Attributes:
        expected: The seconds that each code cell is expected to take.
        times: When the chapter started, and then when each code cell ended.
        has_ended: Whether it is over. One that does not apply ends before its last cell.
    """

    expected: list[float]
    times: list[float] = field(default_factory=list)
    has_ended: bool = False

    def tick(self) -> None:
        """Note that the chapter starts, or that one of its code cells has ended."""
        self.times.append(time.monotonic())

    def seconds_left(self, now: float, pace: float) -> float:
        """Return what the chapter still needs, if cells take `pace` times what was expected."""
        if self.has_ended:
            return 0
        if not self.times:
            return pace * sum(self.expected)
        current, *later = self.expected[len(self.times) - 1 :] or [0]
        return max(pace * current - (now - self.times[-1]), 0) + pace * sum(later)


def estimate(timings: Collection[Timing], kernels: int, now: float) -> tuple[float, float]:
    """Return the share of the work that is done, and the seconds until the last chapter ends.

    The cells that have ended set the pace. Each chapter, in order, takes the first free kernel.
    """
    started = [timing for timing in timings if timing.times]
    taken = sum(timing.times[-1] - timing.times[0] for timing in started)
    expected = sum(sum(timing.expected[: len(timing.times) - 1]) for timing in started)
    pace = (taken + _PRIOR_SECONDS) / (expected + _PRIOR_SECONDS)
    free_in = [0.0] * kernels
    for timing in timings:
        heapq.heapreplace(free_in, free_in[0] + timing.seconds_left(now, pace))
    total = pace * sum(sum(timing.expected) for timing in timings)
    return max(1 - sum(free_in) / total, 0), max(free_in)


def show(bar: tqdm, timings: Mapping[str, Timing], kernels: int) -> None:
    """Redraw a bar whose total is 1, with the time left and each running chapter's cells."""
    bar.n, seconds = estimate(timings.values(), kernels, time.monotonic())
    running = [
        f"{name} {len(timing.times) - 1}/{len(timing.expected)}"
        for name, timing in timings.items()
        if timing.times and not timing.has_ended
    ]
    bar.set_postfix_str(", ".join([f"{tqdm.format_interval(seconds)} left", *running]))
