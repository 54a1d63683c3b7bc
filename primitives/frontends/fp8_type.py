"""Gives a compiler a type for the items of FP8 arrays. They can be copied, and only the wrappers convert them.

The compilers' own FP8 types stand for no NumPy dtype, and numba-cuda-mlir's would compute in eight bits.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from coopbench.primitives.items import fp8
from coopbench.primitives.items.dtypes import FP8_DTYPES


def install(package: str) -> Any:
    """Returns the class of the types, which still needs a data model. `package` has the compiler's IR."""
    types = importlib.import_module(f"{package}.types")
    numpy_support: Any = importlib.import_module(f"{package}.np.numpy_support")
    # As one of the compiler's own scalars, it is pickled, hashed into keys and read from signatures as they are.
    scalars: Any = sys.modules[types.Boolean.__module__]
    scalars.Float8 = type(types.Type)("Float8", (types.Type,), {"__module__": scalars.__name__, "bitwidth": 8})
    for dtype in FP8_DTYPES:
        numpy_support.FROM_DTYPE[dtype] = scalars.Float8(dtype.name)
        setattr(types, dtype.name, numpy_support.FROM_DTYPE[dtype])
    as_dtype = numpy_support.as_dtype
    numpy_support.as_dtype = lambda kind: np.dtype(kind.name) if isinstance(kind, scalars.Float8) else as_dtype(kind)
    _explain_typing_errors(package, scalars.Float8)
    return scalars.Float8


def _explain_typing_errors(package: str, fp8_class: Any) -> None:
    """The compiler's own error for arithmetic on FP8 lists every overload, and no remedy."""
    errors = importlib.import_module(f"{package}.core.errors")
    context_class = importlib.import_module(f"{package}.typing.context").BaseContext

    def explaining(resolve: Callable[..., Any], operands_of: Callable[..., Iterable[Any]]) -> Callable[..., Any]:
        @functools.wraps(resolve)
        def resolve_or_explain(context: Any, *args: Any, **kwargs: Any) -> Any:
            names = [each.name for each in operands_of(*args, **kwargs) if isinstance(each, fp8_class)]
            if not names:
                return resolve(context, *args, **kwargs)
            with contextlib.suppress(Exception):
                if signature := resolve(context, *args, **kwargs):
                    return signature
            raise errors.TypingError(fp8.misuse(names[0]))

        return resolve_or_explain

    context_class.resolve_function_type = explaining(context_class.resolve_function_type, _operands_of_call)
    context_class.resolve_setitem = explaining(context_class.resolve_setitem, _operands_of_assignment)


def _operands_of_call(func: Any, args: Iterable[Any], kws: Any) -> Iterable[Any]:
    # A device function and a wrapper have errors of their own. A name stands for a first try at a constant index.
    return () if hasattr(func, "dispatcher") or hasattr(func, "wrapper") or isinstance(func, str) else args


def _operands_of_assignment(target: Any, index: Any, value: Any) -> Iterable[Any]:
    return [getattr(each, "dtype", each) for each in (target, value)]
