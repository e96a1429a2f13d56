"""The processor that LLVM makes machine code for, and the files that keep such code between runs."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from faceshard.workers.storage.cache import cache_folder, save


@cache
def host() -> tuple[str, str]:
    """Return this CPU's name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def machine(cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=3, codemodel="jitdefault", jit=True)


def cached_code(name: str, source: object, make: Callable[[], bytes]) -> bytes:
    """Return the code that `make` compiles from `source` for this CPU, from a file if one holds it whole."""
    key = repr((source, llvmlite.__version__, llvm.get_process_triple(), host()))
    file = f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"
    paths = [folder / file for folder in cache_folders()]
    for path in paths:
        with suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                return stored[32:]
    code = make()
    for path in paths:
        with suppress(OSError):
            save(hashlib.sha256(code).digest() + code, path)
            break
    return code


def cache_folders() -> list[Path]:
    return [Path(__file__).parent / "__pycache__", cache_folder()]
