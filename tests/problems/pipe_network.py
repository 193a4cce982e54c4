"""Flows and heads in a looped water network with laminar or turbulent friction chosen pipe by
pipe.

Idioms: loop over a list of dicts, if/else on a value of x, builtin abs, math.log10, list of
accumulators, list + list.
"""

import math

import numpy as np

LIFT = ()
SQUARE = True
LOOPS = True

NU = 1.0e-6
G = 9.81


def problem(n):
    nodes = max(4, int(n / 2.5))
    rng = np.random.default_rng(12)
    pipes = []
    for j in range(nodes):
        ups = [-1 if j % 10 == 0 else j - 1]  # -1 is the reservoir
        if j % 2 == 0 and j >= 3:
            ups.append(j - 3)
        for i in ups:
            pipes.append(
                {"from": i, "to": j, "L": rng.uniform(100, 400), "D": rng.uniform(0.1, 0.2)}
            )
    q0 = rng.uniform(2.0, 6.0, len(pipes))
    q0[::7] = 0.05
    return np.concatenate([q0, np.full(nodes, 45.0)]), (
        pipes,
        list(rng.uniform(1.0, 3.0, nodes)),
        50.0,
    )


def head_loss(litres, L, D):
    v = 1e-3 * litres / (math.pi * D**2 / 4)
    Re = abs(v) * D / NU
    if Re < 1000:
        return 32 * NU * L * v / (G * D**2)
    f = 0.25 / math.log10(1e-4 / (3.7 * D) + 5.74 / Re**0.9) ** 2
    return f * L / D * v * abs(v) / (2 * G)


def residual(x, pipes, demand, H_res):
    Q, H = x[: len(pipes)], x[len(pipes) :]
    balance = [-d for d in demand]
    eqs = []
    for q, pipe in zip(Q, pipes):
        i, j = pipe["from"], pipe["to"]
        upstream = H_res if i < 0 else H[i]
        eqs.append(upstream - H[j] - head_loss(q, pipe["L"], pipe["D"]))
        balance[j] += q
        if i >= 0:
            balance[i] -= q
    return eqs + balance
