"""Teach Numba the helpers, and the LLVM instructions behind `intrinsics`.

`jit` depends on this module, so it keeps to Numba's documented extension interface.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, register_jitable, type_callable

from detmap.native import intrinsics
from detmap.native.arguments import BOUNDS_CHECKED, HELPERS, RARE_HELPERS

OPTIONS = {"error_model": "numpy", "boundscheck": BOUNDS_CHECKED}
BYTE, WORD, WIDE = ir.IntType(8), ir.IntType(64), ir.IntType(128)
BLOCK = ir.VectorType(BYTE, intrinsics.BLOCK)
BYTES = types.Array(types.uint8, 1, "C")
INT = types.int64
INTS, SINGLES = types.Array(INT, 1, "C"), types.Array(types.float32, 1, "C")
FALSE = ir.IntType(1)(0)

_known: set[Callable[..., Any]] = set()


def register_helpers(options: dict[str, Any]) -> None:
    """Let kernels call every helper that has been imported so far."""
    for function in HELPERS:
        if function not in _known:
            register_jitable(forceinline=function not in RARE_HELPERS, **options)(function)
            _known.add(function)


def lowers(function: Any, returns: Any, *parameters: Any) -> Callable[[Any], None]:
    """Make `generate(builder, *arguments)` the code of `function`. Arrays arrive as structs.

    The class `types.Array`, as a parameter, stands for an array of any type.
    """

    def register(generate: Any) -> None:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.numba_context = context
            arguments = [
                array_fields(builder, kind, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            result = generate(builder, *arguments)
            return context.get_dummy_value() if returns is types.none else result

        @functools.wraps(function)  # Numba reads the parameters' names
        def typer(*given: Any, **_named: Any) -> Any:
            pairs = zip(parameters, given, strict=True)
            return returns(*(actual if kind is types.Array else kind for kind, actual in pairs))

        _known.add(function)
        type_callable(function)(lambda _context: typer)
        lower_builtin(function, *parameters)(lower)

    return register


def array_fields(builder: Any, kind: Any, value: Any = None) -> Any:
    return cgutils.create_struct_proxy(kind)(builder.numba_context, builder, value)


def address(builder: Any, data: Any, position: Any, kind: Any, size: Any) -> Any:
    if BOUNDS_CHECKED:
        stop = builder.add(position, WORD(size) if isinstance(size, int) else size)
        for index in (position, builder.sub(stop, WORD(1))):
            cgutils.do_boundscheck(builder.numba_context, builder, index, data.nitems)
    return builder.bitcast(builder.gep(data.data, [position]), kind.as_pointer())


def load(builder: Any, data: Any, position: Any, kind: Any, size: int) -> Any:
    return builder.load(address(builder, data, position, kind, size), align=1)


def splat(builder: Any, value: Any, count: int) -> Any:
    """Give a vector that has the value in each lane."""
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def broadcast(builder: Any, value: Any) -> Any:
    return splat(builder, builder.trunc(value, BYTE), BLOCK.count)


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def array_at(builder: Any, kind: Any, data: Any, count: Any) -> Any:
    array, one_axis = array_fields(builder, kind), ir.ArrayType(WORD, 1)
    item_size = kind.dtype.bitwidth // 8
    array.data, array.nitems, array.itemsize = data, count, WORD(item_size)
    array.shape = builder.insert_value(one_axis(None), count, 0)
    array.strides = one_axis([item_size])
    return array._getvalue()


@lowers(intrinsics.load_byte, INT, BYTES, INT)
def _load_byte(builder: Any, data: Any, position: Any) -> Any:
    return builder.zext(load(builder, data, position, BYTE, 1), WORD)


@lowers(intrinsics.load_word, INT, BYTES, INT)
def _load_word(builder: Any, data: Any, position: Any) -> Any:
    return load(builder, data, position, WORD, 8)


@lowers(intrinsics.bytes_between, INT, BYTES, INT, INT, INT)
def _bytes_between(builder: Any, data: Any, position: Any, low: Any, high: Any) -> Any:
    offsets = builder.sub(
        load(builder, data, position, BLOCK, BLOCK.count), broadcast(builder, low)
    )
    inside = builder.icmp_unsigned("<=", offsets, broadcast(builder, builder.sub(high, low)))
    return builder.bitcast(inside, WORD)


@lowers(intrinsics.bytes_alike, INT, BYTES, INT, INT)
def _bytes_alike(builder: Any, data: Any, position: Any, other: Any) -> Any:
    blocks = [load(builder, data, start, BLOCK, BLOCK.count) for start in (position, other)]
    return builder.bitcast(builder.icmp_unsigned("==", *blocks), WORD)


@lowers(intrinsics.bytes_unlike_anywhere, INT, BYTES, INT, INTS, INT, INT, INT)
def _bytes_unlike_anywhere(
    builder: Any, data: Any, model: Any, positions: Any, stride: Any, count: Any, offset: Any
) -> Any:
    text = ir.VectorType(BYTE, intrinsics.HALF_BLOCK)
    wanted, differences = (
        load(builder, data, model, text, text.count),
        cgutils.alloca_once(builder, text),
    )
    builder.store(text(None), differences)
    with cgutils.for_range(builder, count) as loop:
        position = load(builder, positions, builder.mul(loop.index, stride), WORD, 1)
        found = load(builder, data, builder.add(position, offset), text, text.count)
        so_far = builder.or_(builder.load(differences), builder.xor(found, wanted))
        builder.store(so_far, differences)
    flags = builder.icmp_unsigned("!=", builder.load(differences), text(None))
    return builder.zext(builder.bitcast(flags, ir.IntType(text.count)), WORD)


@lowers(intrinsics.singles_at_most, INT, SINGLES, INT, types.float64)
def _singles_at_most(builder: Any, values: Any, first: Any, limit: Any) -> Any:
    count = intrinsics.SINGLES_AT_ONCE
    stretch = load(builder, values, first, ir.VectorType(ir.FloatType(), count), count)
    limits = splat(builder, builder.fptrunc(limit, ir.FloatType()), count)
    flags = builder.fcmp_ordered("<=", stretch, limits)
    return builder.zext(builder.bitcast(flags, ir.IntType(count)), WORD)


@lowers(intrinsics.prefetch, types.none, types.Array, INT)
def _prefetch(builder: Any, array: Any, index: Any) -> None:
    place = builder.bitcast(builder.gep(array.data, [index]), BYTE.as_pointer())
    for_reading, into_every_cache, as_data = map(ir.IntType(32), (0, 3, 1))
    call_llvm(
        builder, "llvm.prefetch.p0", ir.VoidType(), place, for_reading, into_every_cache, as_data
    )


@lowers(intrinsics.copy_bytes, types.none, BYTES, INT, BYTES, INT, INT)
def _copy_bytes(
    builder: Any, source: Any, position: Any, target: Any, place: Any, count: Any
) -> None:
    with builder.if_then(builder.icmp_signed(">", count, WORD(0))):
        origin, goal = (
            address(builder, source, position, BYTE, count),
            address(builder, target, place, BYTE, count),
        )
        cgutils.raw_memcpy(builder, goal, origin, count, 1)


@lowers(intrinsics.copy_block, INT, BYTES, INT, BYTES, INT)
def _copy_block(builder: Any, source: Any, position: Any, target: Any, place: Any) -> Any:
    block = load(builder, source, position, BLOCK, BLOCK.count)
    builder.store(block, address(builder, target, place, BLOCK, BLOCK.count), align=1)
    return WORD(BLOCK.count)


@lowers(intrinsics.padded_digits, INT, BYTES, INT, INT, INT)
def _padded_digits(builder: Any, data: Any, position: Any, point: Any, count: Any) -> Any:
    """Join neighbours into pairs, fours and eights. The third eight has only three digits."""

    def vector(bits: int, values: Any) -> Any:
        return ir.VectorType(ir.IntType(bits), len(values))(list(values))

    def is_before(limit: Any) -> Any:
        limits = broadcast(builder, limit)
        limits = builder.shuffle_vector(limits, limits, vector(32, range(32)))
        return builder.icmp_signed("<", vector(8, range(32)), limits)

    def join(values: Any, bits: int, weights: list[int]) -> Any:
        """Each two neighbours of `bits` bits, weighted and added, as one of twice as many."""
        count = 128 // bits
        wide = builder.bitcast(values, ir.VectorType(ir.IntType(2 * bits), count))
        first = builder.and_(wide, vector(2 * bits, [(1 << bits) - 1] * count))
        first = builder.mul(first, vector(2 * bits, weights + [1] * (count - len(weights))))
        return builder.add(first, builder.lshr(wide, vector(2 * bits, [bits] * count)))

    text = ir.VectorType(BYTE, 32)
    here = load(builder, data, position, text, 32)
    shifted = builder.shuffle_vector(here, text(None), vector(32, range(1, 33)))
    digits = builder.and_(builder.select(is_before(point), here, shifted), vector(8, [0x0F] * 32))
    digits = builder.select(is_before(count), digits, text(None))
    fours = join(join(digits, 8, [10] * 9), 16, [100] * 4 + [10])
    eights = join(fours, 32, [10**4] * 2)
    high, middle, low = (builder.extract_element(eights, WORD(index)) for index in range(3))
    rest = builder.add(builder.mul(middle, WORD(10**3)), low)
    return builder.add(builder.mul(high, WORD(10**11)), rest)


@lowers(intrinsics.trailing_zeros, INT, INT)
def _trailing_zeros(builder: Any, word: Any) -> Any:
    return builder.cttz(word, FALSE)


@lowers(intrinsics.leading_zeros, INT, INT)
def _leading_zeros(builder: Any, word: Any) -> Any:
    return builder.ctlz(word, FALSE)


@lowers(intrinsics.count_ones, INT, INT)
def _count_ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@lowers(intrinsics.shift_down, INT, INT, INT)
def _shift_down(builder: Any, word: Any, bits: Any) -> Any:
    return builder.lshr(word, bits)


@lowers(intrinsics.wrapping_add, INT, INT, INT)
def _wrapping_add(builder: Any, left: Any, right: Any) -> Any:
    return builder.add(left, right)


@lowers(intrinsics.multiply_high, INT, INT, INT)
def _multiply_high(builder: Any, left: Any, right: Any) -> Any:
    product = builder.mul(builder.zext(left, WIDE), builder.zext(right, WIDE))
    return builder.trunc(builder.lshr(product, WIDE(64)), WORD)


@lowers(intrinsics.unsigned_less, types.boolean, INT, INT)
def _unsigned_less(builder: Any, left: Any, right: Any) -> Any:
    return builder.icmp_unsigned("<", left, right)


@lowers(intrinsics.float_from_bits, types.float64, INT)
def _float_from_bits(builder: Any, word: Any) -> Any:
    return builder.bitcast(word, ir.DoubleType())


@lowers(intrinsics.bits_of_float, INT, types.float64)
def _bits_of_float(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, WORD)


@lowers(intrinsics.stack_bytes, BYTES, INT)
def _stack_bytes(builder: Any, size: Any) -> Any:
    return array_at(builder, BYTES, builder.alloca(BYTE, size), size)


@lowers(intrinsics.c_string_to_float, types.float64, BYTES)
def _c_string_to_float(builder: Any, text: Any) -> Any:
    return call_llvm(builder, "strtod", ir.DoubleType(), text.data, BYTE.as_pointer()(None))


@lowers(intrinsics.load_shared, INT, INTS, INT)
def _load_shared(builder: Any, words: Any, index: Any) -> Any:
    return builder.load_atomic(address(builder, words, index, WORD, 1), "seq_cst", 8)


@lowers(intrinsics.store_shared, types.none, INTS, INT, INT)
def _store_shared(builder: Any, words: Any, index: Any, value: Any) -> None:
    builder.atomic_rmw("xchg", address(builder, words, index, WORD, 1), value, "seq_cst")


@lowers(intrinsics.fetch_add, INT, INTS, INT, INT)
def _fetch_add(builder: Any, words: Any, index: Any, step: Any) -> Any:
    return builder.atomic_rmw("add", address(builder, words, index, WORD, 1), step, "seq_cst")


@lowers(intrinsics.compare_exchange, types.boolean, INTS, INT, INT, INT)
def _compare_exchange(builder: Any, words: Any, index: Any, expected: Any, value: Any) -> Any:
    outcome = builder.cmpxchg(address(builder, words, index, WORD, 1), expected, value, "seq_cst")
    return builder.extract_value(outcome, 1)


@lowers(intrinsics.address_of, INT, types.Array)
def _address_of(builder: Any, array: Any) -> Any:
    return builder.ptrtoint(array.data, WORD)


@lowers(intrinsics.bytes_at, BYTES, INT, INT)
def _bytes_at(builder: Any, place: Any, count: Any) -> Any:
    return array_at(builder, BYTES, builder.inttoptr(place, BYTE.as_pointer()), count)


@lowers(intrinsics.words_at, INTS, INT, INT)
def _words_at(builder: Any, place: Any, count: Any) -> Any:
    return array_at(builder, INTS, builder.inttoptr(place, WORD.as_pointer()), count)


@lowers(intrinsics.call_function, INT, *[INT] * 6)
def _call_function(builder: Any, entry: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(WORD, [WORD] * len(arguments))
    return builder.call(builder.inttoptr(entry, signature.as_pointer()), arguments)
