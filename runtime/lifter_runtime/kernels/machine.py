"""LLVM text to machine code, for the processor that we are running on.

llvmlite takes a lock for each call, so every call here delays forks.
"""

import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lifter_runtime.concurrency import delaying_forks

# The engines and contexts of collected code. The next compilation frees them, since the collector
# may run in any thread at any time, even in the middle of a fork.
_unused: list[tuple[Any, Any]] = []


@cache
def processor() -> tuple[str, str]:
    """Its name and features, as LLVM writes them."""
    with delaying_forks:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        return llvm.get_host_cpu_name(), features


def vector_lanes() -> int:
    return 8 if "+avx512f" in processor()[1] else 4


class MachineCode:
    """Owns the code of one module. It must outlive every call into that code."""

    def __init__(self, text: str) -> None:
        name, features = processor()
        with delaying_forks:
            _free_unused()
            llvm.check_jit_execution()
            target = llvm.Target.from_triple(llvm.get_process_triple())
            machine = target.create_target_machine(cpu=name, features=features, opt=2, jit=True)
            # A context of its own can be freed, where the global one would only grow.
            context = llvm.create_context()
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text, context), machine)
            # This also keeps both from the collector, which would free them in any order.
            weakref.finalize(self, _unused.append, (self._engine, context))
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        with delaying_forks:
            return self._engine.get_function_address(function)


def _free_unused() -> None:
    while _unused:
        engine, context = _unused.pop()
        engine.close()  # first, as its module lives in the context
        context.close()
