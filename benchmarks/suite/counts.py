"""How much analysis and compilation a stretch of code causes."""

import contextlib
from collections.abc import Iterator
from unittest import mock

from lifter_runtime.kernels.compiled import Compiled
from lifter_runtime.planning.cache import plans


@contextlib.contextmanager
def counting() -> Iterator[dict[str, int]]:
    """Filled at the end of the block. A plan holds the pattern and the colouring."""
    counts: dict[str, int] = {}
    before = plans.builds
    with mock.patch.object(
        Compiled, "__init__", autospec=True, side_effect=Compiled.__init__
    ) as compiling:
        yield counts
    counts.update(plans=plans.builds - before, kernels=compiling.call_count)
