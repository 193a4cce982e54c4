"""What is wrong with the model at x: a NaN, or a Jacobian that is singular."""

import numpy as np

from lifter.explanation import source
from lifter.explanation.findings import Faults
from lifter.explanation.suggestions import Trial
from lifter_runtime.derivatives.zeros import settled_matrix
from lifter_runtime.diagnosis.effort import is_quick_to_factor
from lifter_runtime.diagnosis.nans import nan_origin, unlifted_jacobian
from lifter_runtime.diagnosis.rank import singularity, zero_lines
from lifter_runtime.graph.index import Array
from lifter_runtime.linalg.lifted import LiftedMatrix


@np.errstate(all="ignore")
def find_faults(trial: Trial, x: Array) -> Faults:
    branch, value = trial.branch, trial.trace.value
    whole = branch.lifted_jacobian(branch.with_automatic(trial.trace.point)).whole
    jacobian = settled_matrix(LiftedMatrix.of(whole, (value.size, x.size)))
    if not (jacobian.is_finite and np.isfinite(value).all()):
        if origin := nan_origin(trial.call, x):
            quoted = (source.quoted(origin.frame),) if origin.frame else ()
            return Faults(f"{origin.sentence}.", quoted, None, False)
        jacobian = unlifted_jacobian(trial.call, x)  # only a lift overflowed
    forms = trial.call.input_form(x.shape), trial.call.output_form(value.shape)
    is_examined = jacobian.is_finite and is_quick_to_factor(jacobian.whole)
    found = singularity(jacobian, *forms) if is_examined else None
    return Faults("", (), found or zero_lines(jacobian, *forms), is_examined)
