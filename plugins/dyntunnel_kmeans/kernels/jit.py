"""The numba decorators of the kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import njit, types
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import overload
from numpy.typing import NDArray

from .cache import KernelCache
from .compiler import HelperCompiler, KernelCompiler

type Array = NDArray[Any]

# Kernels allocate nothing, so they need no reference counting (`_nrt`), which would run for
# each array in each tuple that is passed. With NumPy's error model, division by zero gives inf or
# NaN, and needs no check.
_KERNEL_FLAGS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Omitting the wrapper for calls from Python saves compile time.
_HELPER_FLAGS = _KERNEL_FLAGS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
# Reassociation lets sums vectorize. NaN and inf keep their meaning, unlike with `fastmath=True`.
_REDUCTION_FLAGS = _HELPER_FLAGS | {"fastmath": {"reassoc", "contract"}, "forceinline": True}

# numba specializes a function for each integer type and each literal that it is called with.
# Casting arguments to these types keeps it to one specialization. An unsigned index also skips
# the wraparound check for negative values.
RowIndex: Any = np.uint32
ClusterIndex: Any = np.uint16
Count: Any = np.int64
TRUE: Any = np.True_
FALSE: Any = np.False_


class Kernel(CPUDispatcher):
    """numba's dispatcher, with a `KernelCache`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = _KERNEL_FLAGS | {"nopython": True, "nogil": True}
        super().__init__(function, targetoptions=options, pipeline_class=KernelCompiler)
        self._cache = KernelCache(function, self.targetctx)

    def compile(self, signature: Any) -> Any:
        # A file lock belongs to the process, so its threads must exclude each other first.
        with global_compiler_lock, self._cache.lock_entry(signature):
            return super().compile(signature)

    def save_specializations(self) -> None:
        """Write any that are missing from the cache, or raise OSError."""
        for signature, result in self.overloads.items():
            if not self._cache.has_entry(signature):
                self._cache.write_entry(signature, result)


#: The kernels of all modules that have been imported.
KERNELS: list[Kernel] = []


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    KERNELS.append(Kernel(function))
    return cast(Function, KERNELS[-1])


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return njit(**_HELPER_FLAGS)(function)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that runs once per row. LLVM inlines it, to avoid the call overhead."""
    return njit(forceinline=True, **_HELPER_FLAGS)(function)


def jit_inline_ir[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a helper into its only caller in numba's IR; with large tuples it compiles faster."""
    return njit(inline="always")(function)


def jit_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inlined helper whose sums may be reordered, and therefore vectorized."""
    return njit(**_REDUCTION_FLAGS)(function)


def jit_standalone_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Optimize a reduction before it is inlined, so that no caller reorders its sums."""
    return njit(**_REDUCTION_FLAGS | {"pipeline_class": Compiler})(function)


@njit(**_HELPER_FLAGS | {"_nrt": True})
def multiply_matrices(left: Array, right: Array, out: Array) -> None:
    """Call BLAS's GEMM, which numba compiles only with reference counting.

    A kernel's arrays have no reference count, so none is ever incremented here.
    """
    np.dot(left, right, out)


def overload_dense_and_sparse[Function: Callable[..., Any]](
    dense: Function, sparse: Callable[..., Any]
) -> Function:
    """Return a helper that resolves to `dense` or `sparse` by the type of its first argument.

    The choice is made at compile time, so only the implementation in use is compiled.
    """

    def stub(*arguments: Any) -> Any:
        raise TypeError(f"{dense.__name__} can only be called from a numba kernel")

    def select_implementation(*argument_types: Any) -> Callable[..., Any]:
        return dense if isinstance(argument_types[0], types.Array) else sparse

    overload(stub, jit_options=_REDUCTION_FLAGS, strict=False)(select_implementation)
    return cast(Function, stub)
