"""Side-by-side timing and the Markdown table that every benchmark prints."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

_judging = True  # targets are for the full sizes only


def seconds(task: Callable[[], object]) -> float:
    """Wall-clock time of one call, including whatever it queued on a GPU."""
    _synchronise()
    start = time.perf_counter()
    task()
    _synchronise()
    return time.perf_counter() - start


def interleaved(
    tasks: Mapping[str, Callable[[], object]], repeats: int = 3, warm_up: bool = True
) -> dict[str, float]:
    """Median seconds of each task. They take turns, so a busy spell slows them all alike."""
    if warm_up:
        for task in tasks.values():
            task()
    rounds = [{name: seconds(task) for name, task in tasks.items()} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in tasks}


def against(value: float, form: str, least: float | None = None, most: float | None = None) -> str:
    """A figure, written as `form` says, with its target and whether it misses that."""
    shown = form.format(value)
    if _judging and least is not None:
        return f"{shown} ({'' if value >= least else 'MISSED: '}at least {form.format(least)})"
    if _judging and most is not None:
        return f"{shown} ({'' if value <= most else 'MISSED: '}at most {form.format(most)})"
    return shown


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="toy sizes, to see that it runs")
    return parser


def run(main: Callable[[bool], None]) -> None:
    global _judging
    quick = command_line(sys.modules[main.__module__].__doc__).parse_args().quick
    _judging = not quick
    main(quick)


def _synchronise() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        torch.cuda.synchronize()
