"""Single shooting becomes multiple shooting when the state of the time loop is lifted.

We look for the torques that make a damped pendulum follow a wanted speed. Each speed depends on
every earlier torque, so the Jacobian is a full triangle. With the state after each step as an
unknown, a row reads one step only.
"""

import numpy as np

import lifter
from lifter import lift

DURATION = 3.0


def slope(state, torque):
    angle, speed = state
    return np.array([speed, torque - 0.3 * speed - 8.0 * np.sin(angle)])


@lift("state")
def speed_errors(torques, wanted):
    dt = DURATION / len(torques)
    state = np.array([0.2, 0.0])
    speeds = []
    for torque in torques:
        midpoint = state + dt / 2 * slope(state, torque)
        state = state + dt * slope(midpoint, torque)
        speeds.append(state[1])
    return np.array(speeds) - wanted


def main() -> None:
    n = 200
    wanted = 0.8 * np.sin(2 * np.linspace(0, DURATION, n + 1)[1:])
    start = np.zeros(n)
    print(speed_errors.source)

    entries = speed_errors.lifted_jacobian(start, wanted).nnz
    print(f"{entries:,} entries with the states lifted, and {n * (n + 1) // 2:,} without")

    for method, name in [("newton", "single shooting"), ("lifted", "multiple shooting")]:
        result = lifter.solve(speed_errors, start, args=(wanted,), method=method)
        error = abs(speed_errors(result.x, wanted)).max()
        print(f"{name}: {result.nit} steps, largest error {error:.1e}")


if __name__ == "__main__":
    main()
