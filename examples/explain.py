"""Ask why a Jacobian is dense, lift what the answer names, and draw both patterns.

python examples/explain.py [picture.png]
"""

import sys

import numpy as np

import lifter


def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


if __name__ == "__main__":
    x = np.zeros(1000)
    report = lifter.explain(heating, x)
    print(report)

    lifted = lifter.lift(*report.suggested)(heating)
    print(f"\nWith that decorator the Jacobian has {lifted.lifted_jacobian(x).nnz:,} entries.")

    if len(sys.argv) > 1:
        lifter.explain(heating, np.zeros(24)).plot().savefig(sys.argv[1], dpi=130)
