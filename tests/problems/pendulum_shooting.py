"""Single shooting: find the torques that make a damped pendulum follow a wanted angular velocity,
midpoint steps.

Idioms: state reassigned in a time loop, tuple unpacking, np.array([...]) of scalars, list append,
`from math import sin`.
"""

from math import sin

import numpy as np

LIFT = ("state",)
SQUARE = True
LOOPS = True

g, length, damping = 9.81, 1.2, 0.3


def problem(n):
    dt = 3.0 / n
    t = dt * np.arange(1, n + 1)
    return 0.2 * np.cos(t), (np.array([0.2, 0.0]), 0.8 * np.sin(2 * t), dt)


def dynamics(y, torque):
    theta, omega = y
    return np.array([omega, torque - damping * omega - g / length * sin(theta)])


def residual(u, y0, omega_ref, dt):
    state = y0
    miss = []
    for k in range(len(u)):
        half = state + 0.5 * dt * dynamics(state, u[k])
        state = state + dt * dynamics(half, u[k])
        miss.append(state[1] - omega_ref[k])
    return np.array(miss)
