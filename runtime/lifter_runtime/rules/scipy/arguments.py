"""Rules for SciPy's linear algebra, whose calls mix arguments with hints."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from lifter_runtime.tracing.values.dispatch import RULES, Rule

_HINTS = ("check_", "overwrite_")  # which don't change a result


def rule_by_name(function: Any) -> Callable[[Rule], Rule]:
    """Register a rule that gets its arguments by their names, and no hints."""
    names = list(signature(function).parameters)

    def register(traced: Rule) -> Rule:
        def by_name(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            return traced(**{k: v for k, v in given.items() if not k.startswith(_HINTS)})

        RULES[function] = by_name
        return traced

    return register
