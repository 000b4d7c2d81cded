"""numba pipelines that optimize each kernel once, as a whole.

By default numba optimizes every helper and generates its machine code, and repeats both in each
caller, at every level of the call tree. Here a helper is only lowered to LLVM IR.

This overrides private methods of numba, so unverified releases of it get the default pipeline.
"""

import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

VERIFIED_NUMBA_RELEASES = {(0, 68)}

# These serve features that no kernel uses: closures, `with`, `raise`, array expressions and
# reference counting.
_SKIPPED_PASSES = {
    "DeadBranchPrune",
    "DumpParforDiagnostics",
    "FindLiterallyCalls",
    "IRLegalization",
    "InlineClosureLikes",
    "InlineOverloads",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "MakeFunctionToJitFunction",
    "NoPythonSupportedFeatureValidation",
    "NopythonRewrites",
    "RewriteDynamicRaises",
    "RewriteSemanticConstants",
    "WithLifting",
}
_PYTHON_WRAPPER_PREFIX = "_ZN7cpython"


class _KernelLibrary(JITCodeLibrary):
    """Runs LLVM's pipeline once, after the helpers have been linked in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.name.startswith(_PYTHON_WRAPPER_PREFIX):
                # It is long, and only unboxes the arguments.
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
            elif not function.is_declaration and function.linkage.name == "linkonce_odr":
                function.linkage = "internal"  # LLVM may then drop a helper's unused arguments.
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """Holds LLVM IR for kernels to link. It has no machine code, and so no address."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class HelperCompiler(Compiler):
    """The pipeline of a function that only kernels call."""

    library_class: type[_KernelLibrary] = _HelperLibrary

    def define_pipelines(self) -> Any:
        (pipeline,), state = super().define_pipelines(), self.state
        if numba.version_info.short in VERIFIED_NUMBA_RELEASES:
            from .lowering import run_pass

            state.typingctx.refresh()  # The first import registers intrinsics.
            state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_name)
            state.library.enable_object_caching()
            pipeline.passes = [
                entry for entry in pipeline.passes if entry[0].__name__ not in _SKIPPED_PASSES
            ]
            pipeline._runPass = run_pass
        return [pipeline]


class KernelCompiler(HelperCompiler):
    """The pipeline of a function that Python calls. It runs only on a cache miss."""

    library_class = _KernelLibrary

    def define_pipelines(self) -> Any:
        _print_compilation_notice()
        return super().define_pipelines()


@cache
def _print_compilation_notice() -> None:
    """Explain the delay on a terminal, once per process."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("dyntunnel: compiling the K-means kernels, once...", file=sys.stderr, flush=True)
