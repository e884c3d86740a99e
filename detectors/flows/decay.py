"""Exponential decay of counters, for compiled loops. Each flow decays about 300 of them."""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from detectors.flows.jit import jit_inline

_MAX_EXPONENT = 27  # it takes any counter below _MIN_COUNT
_MIN_COUNT = 1e-4  # a lower counter becomes 0, because subnormal arithmetic is slow
_STEPS = 64  # of the table for each unit of the exponent; the cubic between them is exact in float32
_FACTORS = np.exp(-np.arange(_MAX_EXPONENT * _STEPS + 1) / _STEPS)


@jit_inline
def compute_decay_factor(exponent: float) -> Any:
    """Return exp(-`exponent`) as float32, for `exponent` >= 0. It is faster than a call of the C library."""
    position = min(exponent, _MAX_EXPONENT) * _STEPS
    index = np.int64(position)
    rest = (position - index) / _STEPS
    return np.float32(_FACTORS[np.uint64(index)] * (1 - rest + rest * rest * (1 / 2 - rest * (1 / 6))))


@intrinsic
def scale_counters(typing_context: Any, counters: Any, index: Any, factor: Any) -> Any:
    """Multiply row `index` of a record's float32 matrix `counters` by `factor`, and flush low values to 0.

    numba would emit scalar instructions for so short a loop.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(ir.FloatType(), length := counters.shape[1])
        data = context.make_array(counters)(context, builder, arguments[0]).data
        start = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(length))])
        address = builder.bitcast(start, vector_type.as_pointer())
        factors = vector_type(None)
        for lane in range(length):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        scaled = builder.fmul(builder.load(address, align=4, typ=vector_type), factors)
        is_retained = builder.fcmp_ordered(">", scaled, vector_type([float(np.float32(_MIN_COUNT))] * length))
        builder.store(builder.select(is_retained, scaled, vector_type(None)), address, align=4)

    return types.void(counters, types.intp, types.float32), emit_code
