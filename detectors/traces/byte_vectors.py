"""Reads 8 or 64 bytes of text at a time, for the compiled loops of the CSV scanner.

Offsets are unsigned, which spares numba's check for negative indices.
"""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from detectors.flows.jit import jit_inline

WORD_BYTES, VECTOR_BYTES = np.uint64(8), np.uint64(64)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of the byte of the array `arguments[0]` at the offset `arguments[1]`."""
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]]
    )


def _load_unaligned(context: Any, builder: Any, signature: Any, arguments: Any, value_type: Any) -> Any:
    address = builder.bitcast(_emit_address(context, builder, signature, arguments), value_type.as_pointer())
    return builder.load(address, align=1, typ=value_type)


@intrinsic
def prefetch_byte(typing_context: Any, data: Any, offset: Any) -> Any:
    """Start loading `data[offset]` into the cache."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # The constants select a read, all cache levels and the data cache.
        values = [_emit_address(context, builder, signature, arguments), *map(ir.IntType(32), (0, 3, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), values
        )

    return types.void(data, types.uint64), emit_code


@intrinsic
def _load_word(typing_context: Any, data: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_unaligned(context, builder, signature, arguments, ir.IntType(64))

    return types.uint64(data, types.uint64), emit_code


@intrinsic
def _compare_vector(typing_context: Any, data: Any, offset: Any, byte: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(8), int(VECTOR_BYTES))
        zeros = ir.VectorType(ir.IntType(32), int(VECTOR_BYTES))(None)
        first_lane = builder.insert_element(vector_type(None), arguments[2], ir.IntType(32)(0))
        vector = _load_unaligned(context, builder, signature, arguments, vector_type)
        matches = builder.icmp_unsigned("==", vector, builder.shuffle_vector(first_lane, first_lane, zeros))
        return builder.bitcast(matches, ir.IntType(64))

    return types.uint64(data, types.uint64, types.uint8), emit_code


@intrinsic
def count_set_bits(typing_context: Any, mask: Any) -> Any:
    """Return the number of bits of `mask` that are 1."""
    return types.uint64(types.uint64), lambda context, builder, signature, values: builder.ctpop(*values)


@jit_inline
def match_bytes(data: Any, start: Any, byte: int) -> Any:
    """Return a mask whose bit i is set if `data[start + i]` is `byte`. `data` has at least 64 bytes."""
    offset = min(start, np.uint64(len(data)) - VECTOR_BYTES)
    return _compare_vector(data, offset, np.uint8(byte)) >> start - offset


@jit_inline
def read_word(data: Any, start: Any, end: Any) -> Any:
    """Return the first eight bytes of the non-empty `data[start:end]`, little-endian and zero-padded."""
    offset = min(start, np.uint64(len(data)) - WORD_BYTES)
    word = _load_word(data, offset) >> WORD_BYTES * (start - offset)
    return word & ~np.uint64(0) >> WORD_BYTES * (WORD_BYTES - min(end - start, WORD_BYTES))
