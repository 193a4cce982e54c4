"""LLVM text to machine code, for the processor that we are running on."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm


@cache
def processor() -> tuple[str, str]:
    """Its name and features, as LLVM writes them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_host_cpu_name(), features


def vector_lanes() -> int:
    return 8 if "+avx512f" in processor()[1] else 4


def compile_module(text: str) -> Any:
    """An engine that owns the code. It must outlive every call into it."""
    name, features = processor()
    llvm.check_jit_execution()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu=name, features=features, opt=2, jit=True)
    # A context of its own is freed with the module, where the global one would only grow.
    context = llvm.create_context()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text, context), machine)
    engine.finalize_object()
    return engine
