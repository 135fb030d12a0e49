"""`make bench`: compare Notify's throughput with its peers', then measure it against its own budgets."""

import argparse
import sys
from collections import defaultdict
from statistics import median

from benchmarks import comparisons, contention, harness, notice_events, small_writes, web_push
from benchmarks.budgets import BUDGETS, PerformanceBudget
from benchmarks.comparisons import ComparisonOptions, ComparisonResult

COMPARISONS = {
    **comparisons.COMPARISONS,
    "web-push": web_push.COMPARISON,
    **notice_events.COMPARISONS,
    **small_writes.COMPARISONS,
}


def run_comparisons(
    names: list[str], stacks: list[harness.BenchmarkStack], options: ComparisonOptions
) -> None:
    results: dict[tuple[str, str], list[ComparisonResult]] = defaultdict(list)
    for compare in dict.fromkeys(COMPARISONS[name].compare for name in names):
        for stack in stacks:
            for result in compare(stack, options):
                results[result.name, stack.name].append(result)
                progress = f"{result.name} on {stack.name}: {result.notify_rate:,.0f} per second"
                peer_rate = "" if result.peer_rate is None else f", peer {result.peer_rate:,.0f}"
                print(progress + peer_rate, file=sys.stderr)
    _print_header(["Workload", "Peer", "Target"] if options.with_peers else ["Workload, per second"], stacks)
    for name in names:
        comparison = COMPARISONS[name]
        peer_cells = [comparison.peer_name, f"{comparison.target_ratio}x"] if options.with_peers else []
        rate_cells = [_format_rates(results[name, stack.name]) for stack in stacks]
        _print_row([comparison.workload, *peer_cells, *rate_cells])


def measure_budgets(
    budgets: dict[str, PerformanceBudget], names: list[str], stacks: list[harness.BenchmarkStack]
) -> None:
    measurements: dict[tuple[str, str], float] = {}
    for measure in dict.fromkeys(budgets[name].measure for name in names):
        for stack in stacks:
            for name, value in measure(stack):
                measurements[name, stack.name] = value
                print(f"{name} on {stack.name}: {value:,.2f} {budgets[name].unit}", file=sys.stderr)
    _print_header(["Measurement", "Limit"], stacks)
    for name in names:
        budget, values = budgets[name], [measurements[name, stack.name] for stack in stacks]
        value_cells = [f"{value:,.{int(value < 10)}f} {budget.unit}" for value in values]
        _print_row([budget.description, budget.limit, *value_cells])


def _format_rates(results: list[ComparisonResult]) -> str:
    """Return the median ratio and both median rates, or only Notify's rate if no peer ran."""
    notify_rate = median(result.notify_rate for result in results)
    peer_rates = [result.peer_rate for result in results if result.peer_rate]
    if not peer_rates:
        return f"{notify_rate:,.0f}"
    ratio = median(result.notify_rate / result.peer_rate for result in results if result.peer_rate)
    return f"**{ratio:.{1 if ratio >= 1 else 2}f}x** ({notify_rate:,.0f} / {median(peer_rates):,.0f})"


def _print_header(titles: list[str], stacks: list[harness.BenchmarkStack]) -> None:
    print()
    _print_row([*titles, *(stack.name for stack in stacks)])
    print("|" + "---|" * len(titles) + "--:|" * len(stacks))


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    row_names = [*COMPARISONS, *BUDGETS, *contention.build_budgets(1)]
    parser.add_argument(
        "--only", nargs="+", choices=[*row_names, "contention"], default=row_names, help="rows to measure"
    )
    harness.add_stacks_option(parser)
    parser.add_argument("--runs", type=int, default=3, help="repetitions of each comparison")
    parser.add_argument("--no-peers", action="store_true", help="time only Notify, to compare two versions")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of the contention rows")
    options = parser.parse_args()
    if "contention" in options.only:
        options.only += contention.build_budgets(1)
    with harness.start_stacks(options.stacks) as stacks:
        if comparison_names := [name for name in options.only if name in COMPARISONS]:
            run_comparisons(comparison_names, stacks, ComparisonOptions(options.runs, not options.no_peers))
        for budgets in (BUDGETS, contention.build_budgets(options.scale)):
            if budget_names := [name for name in options.only if name in budgets]:
                measure_budgets(budgets, budget_names, stacks)


if __name__ == "__main__":
    main()
