"""How `explain` reaches the `lift` decorator, which lives above the runtime."""

from collections.abc import Callable
from typing import Any

# Set by `lifter` when it is imported. Names are suggested only after being tried with it.
lift: Callable[..., Any] | None = None
