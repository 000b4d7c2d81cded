"""Lowering from numba's IR to compact LLVM IR, for the pipelines in `compiler`.

numba puts most variables, and the descriptor of each array that it indexes, in stack slots, and
leaves it to LLVM to remove them. With tuples of arrays, those slots would be most of the IR.

This uses private parts of numba, so `compiler` imports it only for a verified release.
"""

import operator
from collections import Counter
from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.ir_utils import rename_labels
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic
from numba.np.arrayobj import fix_integer_index, load_item, store_item


def run_pass(index: int, compiler_pass: Any, state: Any) -> None:
    """Replace ``PassManager._runPass``, which also formats an event and checks the IR."""
    if isinstance(compiler_pass, NopythonTypeInference):
        _substitute_builtins(state.func_ir)
    if isinstance(compiler_pass, NativeLowering):
        # Blocks are lowered by label, and each definition must be lowered before its uses.
        state.func_ir.blocks = rename_labels(state.func_ir.blocks)
        compiler_pass = _CompactLoweringPass()
    compiler_pass.run_pass(state)


def _create_extremum(compare: Any) -> Any:
    def resolve_types(typing_context: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return do_minmax(context, builder, signature.args, arguments, compare)

        return typing_context.unify_types(first, second)(first, second), generate

    return intrinsic(resolve_types)


# numba compiles a function for each combination of argument types of these. `min` and `max` take
# two scalars here.
_INTRINSICS = {
    "min": _create_extremum(operator.lt),
    "max": _create_extremum(operator.gt),
    "int": cast_int,
}


def _substitute_builtins(function: Any) -> None:
    for block in function.blocks.values():
        for assignment in block.find_insts(ir.Assign):
            value = assignment.value
            if isinstance(value, ir.Global) and value.name in _INTRINSICS:
                value.value = _INTRINSICS[value.name]


class _CompactLowering(Lower):
    """Reads single-assignment variables, shapes and array elements without a stack slot."""

    def _find_singly_assigned_variable(self) -> None:
        """numba's own method finds only those that are local to one block."""
        counts = Counter(
            assignment.target.name
            for block in self.blocks.values()
            for assignment in block.find_insts(ir.Assign)
        )
        self._singly_assigned_vars = {name for name, count in counts.items() if count == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        is_shape = expression.op == "getattr" and expression.attr == "shape"
        if is_shape and self._is_array(expression.value):
            return self._get_field(expression.value, "shape")
        return super().lower_expr(result_type, expression)

    def lower_getitem(
        self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if (address := self._locate_element(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        array_type = self.typeof(array.name)
        element = load_item(self.context, self.builder, array_type, address)
        return self.context.cast(self.builder, element, array_type.dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._locate_element(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        array_type = self.typeof(array.name)
        element = self._cast_var(value, array_type.dtype)
        return store_item(self.context, self.builder, array_type, element, address)

    def _is_array(self, variable: Any) -> bool:
        return type(self.typeof(variable.name)) is types.Array

    def _get_field(self, array: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(array.name)]
        return model.get(self.builder, self.loadvar(array.name), name)

    def _locate_element(self, array: Any, index: Any) -> Any:
        """Return the address of ``array[index]`` if that is one element of a C-ordered array."""
        context, builder = self.context, self.builder
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = list(index_type) if is_tuple else [index_type]
        if not (
            self._is_array(array)
            and (array_type.layout, array_type.ndim) == ("C", len(index_types))
            and all(isinstance(each, types.Integer) for each in index_types)
            and not context.enable_boundscheck
        ):
            return None
        value = self.loadvar(index.name)
        values = cgutils.unpack_tuple(builder, value) if is_tuple else [value]
        shape = cgutils.unpack_tuple(builder, self._get_field(array, "shape"))
        indices = [
            fix_integer_index(context, builder, *axis)
            for axis in zip(index_types, values, shape, strict=True)
        ]
        data = self._get_field(array, "data")
        return cgutils.get_item_pointer2(context, builder, data, shape, None, "C", indices)


class _CompactLoweringPass(NativeLowering):
    lowering_class = _CompactLowering
