"""Turn a module's kernels into an object file that needs neither Numba nor Python to run.

This is the one module that relies on Numba's internals. If they change, `jit` takes over.
"""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np import arrayobj

from detmap.native import lowering, vector_lowering  # noqa: F401
from detmap.native.arguments import ArrayType, kernels_of, parameter_kinds
from detmap.native.calling import OLDEST_MACOS, Target, this_target

# Without Numba's runtime and Python wrappers, the code needs nothing but the C library.
OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **lowering.OPTIONS}
SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def plain_index(context: Any, builder: Any, kind: Any, index: Any, _size: Any) -> Any:
    return context.cast(builder, index, kind, types.intp)


# Numba tests every index for a negative value, which slows loops and stops their vectorisation.
arrayobj.fix_integer_index = plain_index


def numba_type(kind: Any) -> Any:
    if isinstance(kind, ArrayType):
        return types.Array(numba.from_dtype(kind.dtype), kind.ndim, "C")
    if kind in SCALARS:
        return SCALARS[kind]
    return types.BaseTuple.from_types([*map(numba_type, parameter_kinds(kind))], kind)


def unpack(context: Any, builder: Any, wanted: Any, slots: Iterator[Any]) -> Any:
    """Generate the code that rebuilds one argument from its slots."""
    if isinstance(wanted, types.BaseTuple):
        members = [unpack(context, builder, member, slots) for member in wanted]
        return context.make_tuple(builder, wanted, members)
    if isinstance(wanted, types.Array):
        array = context.make_array(wanted)(context, builder)
        data = builder.inttoptr(next(slots), array.data.type)
        shape = [next(slots) for _ in range(wanted.ndim)]
        item_size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(wanted.dtype)))
        strides = [item_size]
        for extent in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        arrayobj.populate_array(array, data, shape, strides, item_size, meminfo=None)
        return array._getvalue()
    if wanted == types.float64:
        return builder.bitcast(next(slots), ir.DoubleType())
    return context.cast(builder, next(slots), types.int64, wanted)


def compile_entry(function: Callable[..., Any]) -> Any:
    """Compile a kernel behind an entry point that takes the row of slots."""
    wanted = types.Tuple([*map(numba_type, parameter_kinds(function))])
    body = numba.njit(**OPTIONS)(function)

    @intrinsic
    def arguments(_typing: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            slots = (
                builder.load(builder.gep(values[0], [cgutils.intp_t(slot)]))
                for slot in range(sys.maxsize)
            )
            return unpack(context, builder, wanted, slots)

        return wanted(row), generate

    def with_result(row: Any) -> int:
        return body(*arguments(row))

    def without_result(row: Any) -> int:
        body(*arguments(row))
        return 0

    entry = without_result if function.__annotations__["return"] is None else with_result
    compiled = numba.njit(types.int64(types.CPointer(types.int64)), **OPTIONS)(entry)
    (result,) = compiled.overloads.values()
    code = llvm.parse_assembly(result.library.get_llvm_str())
    code.get_function(result.fndesc.llvm_func_name).name = function.__name__
    for symbol in (*code.functions, *code.global_variables):
        if not symbol.is_declaration and not symbol.name.startswith("llvm."):
            symbol.linkage = "external" if symbol.name == function.__name__ else "internal"
    return code


def module_ir(module: str) -> Any:
    """Give the module's kernels as LLVM's intermediate code, which suits any 64-bit processor."""
    lowering.register_helpers(OPTIONS)
    code, *others = map(compile_entry, kernels_of(module))
    for other in others:
        code.link_in(other)
    return code


def optimize(code: Any, target: Target) -> Any:
    code, machine = code.clone(), target_machine(target, for_linker=False)
    code.triple, code.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(code, passes)
    foreign = [each.name for each in code.functions if each.is_declaration]
    if unresolved := [name for name in foreign if re.match("numba_|NRT_|_?Py", name)]:
        raise RuntimeError(f"the kernels need Numba's runtime: {unresolved}")
    return code


def object_file(code: Any, target: Target, for_linker: bool) -> bytes:
    return target_machine(target, for_linker).emit_object(code.clone())


def target_machine(target: Target, for_linker: bool) -> Any:
    """Make LLVM's target.

    A linker keeps code beside its constants. LLVM's loader may put them gigabytes apart.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    near = {"reloc": "pic", "codemodel": "small"}
    far = {"reloc": "default", "codemodel": "jitdefault", "jit": True}
    return llvm.Target.from_triple(triple(target)).create_target_machine(
        cpu=target.cpu, opt=3, **(near if for_linker else far)
    )


def triple(target: Target) -> str:
    if target.system == "darwin":
        return f"{target.machine}-apple-macosx{OLDEST_MACOS[target.machine]}"
    if target[:2] == this_target()[:2]:
        return llvm.get_process_triple()
    if target.system != "linux":
        raise ValueError(f"code for {target.system} must be compiled there")
    return f"{target.machine}-unknown-linux-gnu"
