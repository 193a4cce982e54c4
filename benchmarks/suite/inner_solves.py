"""Models that call a solver: a linear one, a root finder or an integrator."""

from suite.inner import linear, roots, trajectories
from suite.session import Report, Session
from suite.tables import comparison


def run(session: Session) -> Report:
    rows = [row for part in (linear, roots, trajectories) for row in part.rows(session)]
    return Report(comparison(rows), packages=("CasADi", "unopy"))
