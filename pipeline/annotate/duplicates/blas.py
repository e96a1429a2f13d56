"""faiss, loaded with the matrix kernels for this processor.

Its wheels bundle OpenBLAS 0.3.15, which takes any processor newer than itself for a Pentium 4 and then
searches at less than a third of the speed. OpenBLAS reads `OPENBLAS_CORETYPE` once, when it is loaded.
"""

import os

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

__all__ = ["faiss"]

_VARIABLE = "OPENBLAS_CORETYPE"
_NEEDS = {"SkylakeX": ("AVX512_SKX",), "Haswell": ("AVX2", "FMA3")}
_fitting = [core for core, needs in _NEEDS.items() if all(map(__cpu_features__.get, needs))]

if _fitting and _VARIABLE not in os.environ:
    os.environ[_VARIABLE] = _fitting[0]
    import faiss

    del os.environ[_VARIABLE]
else:
    import faiss
