"""Turns the kernel into machine code for this CPU, keeps it on disk, and loads it.

numba's own cache is not used. It numbers its files, so two kinds of CPU that share a folder can
get each other's code, and reading it means importing numba, which takes longer than most clips.
"""

import ctypes
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from faceshard.workers.machine import cached_code, host, machine

_HERE = Path(__file__).parent
_SIGNATURES = {
    "expand": "ppppiiii",
    "refine": "pppppppiiiiiiiii",
    "pack": "ppppiiii",
    "resample": "piippppiiiii",
    "colour": "pppppiii",
}
_C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_ssize_t}


class Kernel:
    """The functions of `kernel.py`, `pack.py` and `filters.py`, which take addresses for arrays."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine(*host()))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.expand, self.refine, self.pack, self.resample, self.colour = (
            ctypes.CFUNCTYPE(None, *(_C_TYPES[letter] for letter in letters))(
                self._engine.get_function_address(name)
            )
            for name, letters in _SIGNATURES.items()
        )


@cache
def load_kernel() -> Kernel:
    sources = [path.read_bytes() for path in sorted(_HERE.glob("*.py"))]
    return Kernel(cached_code("farneback", sources, lambda: machine(*host()).emit_object(compiled())))


@cache
def compiled() -> llvm.ModuleRef:
    """Return the kernel as optimised LLVM code, which calls neither Python nor numba."""
    import numba

    from faceshard.workers.flow import filters, kernel, lanes, pack

    kinds = {"p": lanes.ARRAY, "i": numba.intp}
    module = llvm.parse_assembly("")
    for source in (kernel.expand, kernel.refine, pack.pack, filters.resample, filters.colour):
        name = source.__name__
        signature = numba.void(*(kinds[letter] for letter in _SIGNATURES[name]))
        function = numba.cfunc(signature, **kernel.OPTIONS)(source)
        part = llvm.parse_assembly(function.inspect_llvm())
        for defined in part.functions:
            if defined.name == function.native_name:
                defined.name = name
            elif not defined.is_declaration:
                defined.linkage = "internal"
        module.link_in(part)
    return module
