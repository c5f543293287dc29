# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Alternates two contenders on a row, and prints the median ratio of the pairs."""

import dataclasses
from statistics import median

LINE = "{:<35} {:>13} {:>13} {:>6} {:>11}  {:<15} {}"

# By figure: its unit, and how many of the figure make one.
UNITS = {
    "lat_us_avg": ("us", 1),
    "lat_us_p50": ("us", 1),
    "msgs_per_s": ("M/s", 1e6),
    "bytes_per_s": ("GB/s", 1e9),
}


@dataclasses.dataclass(frozen=True)
class Entrant:
    """A contender, and the flags that it runs with."""

    contender: object
    flags: tuple = ()

    def measure(self, job):
        return self.contender.measure(job, self.flags)

    def __str__(self):
        return " ".join([self.contender.name, *self.flags])


def show(value, figure):
    unit, scale = UNITS[figure]
    return f"{value / scale:.4g} {unit}"


def is_latency(target):
    return target.figure.startswith("lat_")


def verdict(value, bound, at_most, bound_text):
    met = value <= bound if at_most else value >= bound
    return f"{'<=' if at_most else '>='} {bound_text} {'met' if met else 'MISSED'}"


def print_columns(title, ours="Shunt", theirs="peer"):
    print("\n" + LINE.format(title, ours, theirs, "ratio", "range", "target", "peer"))


def fastest(ucxs, row):
    """The UCX and the flags that do best at the row. Shunt keeps its defaults."""
    entrants = [Entrant(ucx, flags) for ucx in ucxs for flags in ucx.flag_choices(row.job)]
    trial = dataclasses.replace(row.job, iters=row.job.iters // 2)
    target = row.targets[0]

    def merit(entrant):
        figure = getattr(entrant.measure(trial), target.figure)
        return 1 / figure if is_latency(target) else figure

    if len(entrants) == 1:
        return entrants[0]
    rounds = [[merit(entrant) for entrant in entrants] for _ in range(2)]
    merits = list(map(max, *rounds))
    return entrants[merits.index(max(merits))]


def compare(shunt, peer, row, repeats):
    """Takes two Entrants, and returns the Figures of the first's runs."""
    ours, theirs = [], []
    turns = [lambda: ours.append(shunt.measure(row.job)),
             lambda: theirs.append(peer.measure(row.job))]
    for _ in range(repeats):
        for turn in turns:
            turn()
        turns.reverse()
    for target in row.targets:
        pairs = [(getattr(one, target.figure), getattr(other, target.figure))
                 for one, other in zip(ours, theirs)]
        ratios = [one / other for one, other in pairs]
        ratio = median(ratios)
        print(LINE.format(target.label, *(show(median(side), target.figure) for side in zip(*pairs)),
                          f"{ratio:.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}",
                          verdict(ratio, target.ratio, is_latency(target), f"{target.ratio:.2f}")
                          if target.ratio else "",
                          peer))
    return ours
