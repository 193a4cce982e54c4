"""The assertions of `np.testing`, which is slow to import. They check the traced point only."""

from numpy import testing

from lifter_runtime.rules.numpy.queries import on_real_values
from lifter_runtime.tracing.values.dispatch import RULES

_NAMES = """
allclose almost_equal approx_equal array_almost_equal array_equal array_less equal
"""
for _name in _NAMES.split():
    _function = getattr(testing, "assert_" + _name)
    RULES[_function] = on_real_values(_function)
