"""The LLVM instructions behind the vectors of `intrinsics`. They suit any processor."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from detmap.native import intrinsics
from detmap.native.intrinsics import LANE_BYTES, LANES
from detmap.native.lowering import (
    BYTES,
    INT,
    INTS,
    WORD,
    address,
    call_llvm,
    load,
    lowers,
    splat,
)

VECTOR_BITS = 8 * LANE_BYTES * LANES
WORD_OPERATORS = {
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.add: "add",
    operator.sub: "sub",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}
DOUBLE_OPERATORS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}


def lanes_of(bits: int) -> Any:
    """Give the type of a vector as integers of so many bits."""
    return ir.VectorType(ir.IntType(bits), VECTOR_BITS // bits)


class Vector(types.Type):
    def __init__(self, name: str, lane: Any, code: Any) -> None:
        self.lane, self.code = lane, code
        super().__init__(name)


WORDS = Vector("Words", INT, lanes_of(64))
DOUBLES = Vector("Doubles", types.float64, ir.VectorType(ir.DoubleType(), LANES))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.code)


def _add_operator(function: Any, kind: Vector, instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return kind(kind, right if right == kind else kind.lane) if left == kind else None

    def lower(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        if signature.args[1] != kind:
            right = splat(builder, right, LANES)
        if instruction in ("shl", "lshr"):
            right = builder.and_(right, kind.code([63] * LANES))
        return getattr(builder, instruction)(left, right)

    type_callable(function)(lambda _context: typer)
    for right_kind in (kind, kind.lane):
        lower_builtin(function, kind, right_kind)(lower)


for _kind, _operators in ((WORDS, WORD_OPERATORS), (DOUBLES, DOUBLE_OPERATORS)):
    for _function, _instruction in _operators.items():
        _add_operator(_function, _kind, _instruction)

type_callable(operator.invert)(lambda _context: lambda words: WORDS if words == WORDS else None)
lower_builtin(operator.invert, WORDS)(lambda _context, builder, _, values: builder.not_(*values))


def _places(builder: Any, first: Any, stride: Any) -> list[Any]:
    return [builder.add(first, builder.mul(stride, WORD(lane))) for lane in range(LANES)]


def _joined(builder: Any, words: list[Any]) -> Any:
    vector = WORDS.code(None)
    for lane, word in enumerate(words):
        vector = builder.insert_element(vector, word, WORD(lane))
    return vector


def _ones_where(builder: Any, flags: Any) -> Any:
    wide = builder.sext(flags, lanes_of(VECTOR_BITS // flags.type.count))
    return builder.bitcast(wide, WORDS.code)


def _each_byte(builder: Any, byte: Any) -> Any:
    return splat(builder, builder.trunc(byte, ir.IntType(8)), lanes_of(8).count)


@lowers(intrinsics.load_lanes, WORDS, INTS, INT, INT)
def _load_lanes(builder: Any, words: Any, first: Any, stride: Any) -> Any:
    places = _places(builder, first, stride)
    return _joined(builder, [load(builder, words, place, WORD, 1) for place in places])


@lowers(intrinsics.store_lanes, types.none, INTS, INT, INT, WORDS)
def _store_lanes(builder: Any, words: Any, first: Any, stride: Any, values: Any) -> None:
    for lane, place in enumerate(_places(builder, first, stride)):
        word = builder.extract_element(values, WORD(lane))
        builder.store(word, address(builder, words, place, WORD, 1))


@lowers(intrinsics.load_text, WORDS, BYTES, INTS, INT, INT, INT)
def _load_text(
    builder: Any, data: Any, positions: Any, first: Any, stride: Any, offset: Any
) -> Any:
    places = _places(builder, first, stride)
    starts = [builder.add(load(builder, positions, place, WORD, 1), offset) for place in places]
    return _joined(builder, [load(builder, data, start, WORD, LANE_BYTES) for start in starts])


@lowers(intrinsics.lanes_equal, WORDS, WORDS, INT)
def _lanes_equal(builder: Any, words: Any, value: Any) -> Any:
    return _ones_where(builder, builder.icmp_unsigned("==", words, splat(builder, value, LANES)))


@lowers(intrinsics.lanes_above, WORDS, WORDS, INT)
def _lanes_above(builder: Any, words: Any, value: Any) -> Any:
    return _ones_where(builder, builder.icmp_unsigned(">", words, splat(builder, value, LANES)))


@lowers(intrinsics.bytes_equal, WORDS, WORDS, INT)
def _bytes_equal(builder: Any, words: Any, byte: Any) -> Any:
    text = builder.bitcast(words, lanes_of(8))
    return _ones_where(builder, builder.icmp_unsigned("==", text, _each_byte(builder, byte)))


@lowers(intrinsics.bytes_excess, WORDS, WORDS, INT)
def _bytes_excess(builder: Any, words: Any, limit: Any) -> Any:
    operands = builder.bitcast(words, lanes_of(8)), _each_byte(builder, limit)
    excess = call_llvm(builder, "llvm.usub.sat.v32i8", lanes_of(8), *operands)
    return builder.bitcast(excess, WORDS.code)


@lowers(intrinsics.first_bytes, WORDS, WORDS, INT)
def _first_bytes(builder: Any, counts: Any, skipped: Any) -> Any:
    text, places = builder.bitcast(counts, lanes_of(8)), range(lanes_of(8).count)
    lowest = ir.VectorType(ir.IntType(32), len(places))([at - at % LANE_BYTES for at in places])
    in_lane = lanes_of(8)([at % LANE_BYTES for at in places])
    limits = builder.add(in_lane, _each_byte(builder, skipped))
    spread = builder.shuffle_vector(text, text, lowest)
    return _ones_where(builder, builder.icmp_signed(">", spread, limits))


@lowers(intrinsics.decimal_value, WORDS, WORDS)
def _decimal_value(builder: Any, digits: Any) -> Any:
    """Join neighbours into pairs, fours and eights, by multiplications that processors have."""

    def by_lane(instruction: Any, values: Any, bits: int, constant: int) -> Any:
        kind = lanes_of(bits)
        return instruction(builder.bitcast(values, kind), kind([constant] * kind.count))

    pairs = by_lane(builder.lshr, by_lane(builder.mul, digits, 16, 10 << 8 | 1), 16, 8)
    fours = by_lane(builder.lshr, by_lane(builder.mul, pairs, 32, 100 << 16 | 1), 32, 16)
    first = by_lane(builder.mul, by_lane(builder.and_, fours, 64, 2**32 - 1), 64, 10**4)
    return builder.add(first, by_lane(builder.lshr, fours, 64, 32))


@lowers(intrinsics.nonzero_lanes, INT, WORDS)
def _nonzero_lanes(builder: Any, words: Any) -> Any:
    flags = builder.icmp_unsigned("!=", words, WORDS.code(None))
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), WORD)


@lowers(intrinsics.as_doubles, DOUBLES, WORDS)
def _as_doubles(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, DOUBLES.code)


@lowers(intrinsics.as_words, WORDS, DOUBLES)
def _as_words(builder: Any, doubles: Any) -> Any:
    return builder.bitcast(doubles, WORDS.code)
