"""One row of a results table."""

from typing import NamedTuple


class ResultRow(NamedTuple):
    """A measured cost, such as seconds or gigabytes. Lower is better.

    Attributes:
        peer: The library that was measured in the same run, if any.
        peer_cost: Its cost, in the same unit.
        target: With a peer, the minimum ratio `peer_cost / cost`. Without one, the maximum cost.
    """

    workload: str
    unit: str
    cost: float
    peer: str = ""
    peer_cost: float | None = None
    target: float = 0

    def __str__(self) -> str:
        cells = f"| {self.workload} | {_format_cost(self.cost)} {self.unit} |"
        if self.peer_cost is None:
            return f"{cells} | |"
        ratio = self.peer_cost / self.cost
        return f"{cells} {self.peer}: {_format_cost(self.peer_cost)} | {ratio:.1f}× |"

    def meets_target(self) -> bool:
        """Return whether the row reaches its target. A row without one always does."""
        if self.peer_cost is None:
            return not self.target or self.cost <= self.target
        return self.peer_cost / self.cost >= self.target


def _format_cost(cost: float) -> str:
    decimals = 0 if cost >= 100 else 1 if cost >= 10 else 2 if cost >= 0.1 else 3
    return f"{cost:,.{decimals}f}"
