"""Algae in a water column shade the ones below them: a running sum, lifted as a recurrence.

The light at each depth depends on all the algae above it, so the Jacobian of a time step is a full
triangle. With the optical depth as an unknown, each row has a few entries.
"""

import numpy as np

import lifter
from lifter import lift

COLUMN, MIXING, LOSS = 40.0, 8.0, 0.2  # m, m²/day, 1/day


@lift("shade")
def time_step(algae, before, dt=0.5):
    dz = COLUMN / len(algae)
    shade = dz * np.cumsum(0.08 + 0.05 * algae)  # the optical depth
    growth = 0.9 / (1 + 0.1 * np.exp(shade))
    mixing = MIXING * np.diff(np.pad(algae, 1, mode="edge"), 2) / dz**2
    return algae - before - dt * (mixing + (growth - LOSS) * algae)


def main() -> None:
    n = 2000
    before = 0.2 + 2 * np.exp(-(((np.linspace(0, COLUMN, n) - 10) / 6) ** 2))
    print(time_step.source)

    entries = time_step.lifted_jacobian(before, before).nnz
    print(f"{entries:,} entries with the shade lifted, and {n * (n + 1) // 2 + n - 1:,} without")

    result = lifter.solve(time_step, before, args=(before,))
    print(f"{result.message} ({result.nit} steps)")
    print(f"{np.exp(-result.lifted['shade'][-1]):.2%} of the light reaches the bottom")


if __name__ == "__main__":
    main()
