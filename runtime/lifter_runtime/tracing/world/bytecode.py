"""What the tracer must know about a function before it runs it."""

import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

# Whether these are raised depends on types, names and keys, or on values that have guards.
_UNRELATED_TO_VALUES = {
    *("AttributeError", "ImportError", "ModuleNotFoundError", "IndexError", "KeyError", "OSError"),
    *("KeyboardInterrupt", "NameError", "NotImplementedError", "StopIteration", "TypeError"),
}


class CodeFacts(NamedTuple):
    names: frozenset[str]  # the global and attribute names that it mentions
    catches: bool  # whether it may catch an exception that arithmetic raises
    tests_identity: bool  # whether it asks if something `is True`, as `case True` does


@lru_cache(maxsize=8192)
def facts_of(code: CodeType) -> CodeFacts:
    """The facts about some code, and the code nested in it."""
    names = frozenset(code.co_names)
    catches, tests_identity = "suppress" in names, bool(names & {"True_", "False_"})
    instructions = list(dis.get_instructions(code)) if _may_matter(code) else []
    for a, b in pairwise(instructions):
        is_bare_except = (a.opname, b.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        is_clause = b.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
        catches |= is_bare_except or (is_clause and a.argrepr not in _UNRELATED_TO_VALUES)
    # By `argrepr`, since the instruction that loads True differs between versions of Python.
    truths = {_start(i) for i in instructions if i.argrepr in ("True", "False")}
    for a, b in pairwise(instructions):
        if b.opname == "IS_OP":  # `True is y` starts where its True does
            tests_identity |= a.argrepr in ("True", "False") or _start(b) in truths
    inner = [facts_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return CodeFacts(
        names.union(*[facts.names for facts in inner]),
        catches or any(facts.catches for facts in inner),
        tests_identity or any(facts.tests_identity for facts in inner),
    )


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    return (place := instruction.positions) and (place.lineno, place.col_offset)


def _may_matter(code: CodeType) -> bool:
    """Disassembling is slow, and most code has no handler and no `is`."""
    return bool(code.co_exceptiontable) or dis.opmap["IS_OP"] in code.co_code[::2]
