"""numba decorators for compiled loops that operate on records."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast
from zlib import crc32

from llvmlite import ir  # type: ignore[import-untyped]
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

PREFETCH_DISTANCE = 8  # loop iterations between the prefetch of a row and its use

_CACHE_LINE_BYTES = 64
_FLOWS_DIRECTORY = Path(__file__).parent
# Modules outside this package whose functions or constants are compiled into other packages' kernels.
_SHARED_SOURCE_PATTERNS = ("rules.py", "contract.py", "*/parameters.py")


def add_source_checksum[Function: Callable[..., Any]](function: Function) -> Function:
    """Append to the qualified name of `function` a checksum of the sources that it may depend on.

    numba invalidates its disk cache only when the function's own file changes. The cache is named after the
    function, so the checksum also invalidates it when an inlined function or a constant changes.
    """
    checksum = _compute_source_checksum(Path(function.__code__.co_filename).parent)
    function.__qualname__ += f"_{checksum:08x}"
    return function


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache `function` for calls from Python. It must not allocate: reference counting is off."""
    return cast(Function, njit(cache=True, error_model="numpy", _nrt=False)(add_source_checksum(function)))


def jit_nogil[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_kernel`, but `function` releases the GIL. That is worthwhile only for a long call."""
    decorator = njit(cache=True, error_model="numpy", nogil=True, _nrt=False)
    return cast(Function, decorator(add_source_checksum(function)))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from compiled code only. Omitting the wrappers halves the compile time."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
    return cast(Function, njit(forceinline=True, **options)(function))


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        struct = context.make_array(array)(context, builder, arguments[0])
        item = cgutils.get_item_pointer(context, builder, array, struct, [arguments[1]])
        address = builder.bitcast(item, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        options = [*map(cgutils.int32_t, (0, 3, 1))]  # for reading, into every cache level, as data
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        for offset in (*range(0, size, _CACHE_LINE_BYTES), size - 1):
            builder.call(function, [builder.gep(address, [cgutils.intp_t(offset)]), *options])

    return types.void(array, types.intp), generate_code


# In compiled code, `prefetch_record(array, index)` starts to load that record into the CPU cache.
prefetch_record: Callable[[Any, int], None] = intrinsic(_define_prefetch)


@cache
def _compute_source_checksum(package_directory: Path) -> int:
    """Return the CRC-32 of the sources that a kernel in `package_directory` may depend on."""
    paths = sorted(_FLOWS_DIRECTORY.glob("*.py"))
    if package_directory != _FLOWS_DIRECTORY:
        paths += sorted(package_directory.glob("*.py"))
        for pattern in _SHARED_SOURCE_PATTERNS:
            paths += sorted(_FLOWS_DIRECTORY.parent.glob(pattern))
    return crc32(b"".join(path.read_bytes() for path in paths))
