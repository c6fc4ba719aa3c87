"""Time contenders side by side, and print medians and ratios."""

import statistics
import time

MISSED = []


def medians(contenders, rounds=11, inner=1, warm=True):
    """Median seconds for a call of each function, by name. They take turns, so drift hits all."""
    if warm:
        for function in contenders.values():
            function()
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            start = time.perf_counter()
            for _ in range(inner):
                function()
            times[name].append((time.perf_counter() - start) / inner)
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def show(title, times):
    """Print a heading and the times below it."""
    print(f"\n{title}")
    for name, seconds in times.items():
        print(f"  {name:<48}{duration(seconds):>10}", flush=True)


def target(what, value, at_least=None, at_most=None):
    """Print a figure, and whether it meets its target if it has one."""
    verdict = ""
    if at_least is not None or at_most is not None:
        met = value <= at_most if at_least is None else value >= at_least
        bound = f"≤ {at_most:g}" if at_least is None else f"≥ {at_least:g}"
        verdict = f"  target {bound}: {'met' if met else 'MISSED'}"
        if not met:
            MISSED.append(what)
    print(f"  {what:<48}{value:>10.3g}{verdict}", flush=True)
