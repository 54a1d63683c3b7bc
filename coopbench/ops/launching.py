"""The driver calls of a warm call. All but the addresses is laid out beforehand, for `launching.ll` to run."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding

from coopbench.primitives.build.parameters import ADDRESS, array_words

from .plans import STATE, Launch, PerCall, Plan
from .views import View

#: The status of a call that did nothing, because another context was current.
ELSEWHERE = -1
#: A pthread_mutex_t, with room to spare.
Mutex = ctypes.c_uint64 * 8

_METH_FASTCALL = 0x80


class _Given(NamedTuple):
    """A word that each call fills in: one of its arguments, plus an offset."""

    argument: int
    offset: int = 0


_Word = int | _Given
# Then come the slots, from STATE up.
_STREAM, _STAMP, _STATE = map(_Given, range(3))


@functools.cache
def _libcuda() -> Any:
    return ctypes.CDLL("libcuda.so.1")


class _ContextProbe(threading.local):
    """Each thread has a cell of its own for the driver to write to."""

    def __init__(self) -> None:
        cell = ctypes.c_uint64()
        self._parts = _libcuda().cuCtxGetCurrent, ctypes.byref(cell), cell

    def current(self) -> int:
        """This thread's context, or 0."""
        ask, reference, cell = self._parts
        ask(reference)
        return cell.value


@functools.cache
def context_getter() -> Callable[[], int]:
    return _ContextProbe().current


class _Builtin:
    """`launching.ll` as machine code. Users need no C compiler for it, since Numba brings LLVM."""

    def __init__(self) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        module = binding.parse_assembly(Path(__file__).with_suffix(".ll").read_text(), binding.create_context())
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
        self._engine = binding.create_mcjit_compiler(module, machine)
        self._name, code = ctypes.create_string_buffer(b"run"), self._engine.get_function_address("run")
        self._method = (ctypes.c_uint64 * 4)(ctypes.addressof(self._name), code, _METH_FASTCALL)
        # Python reads a builtin's PyMethodDef until it frees the builtin, which may be after this module is gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def bound(self, tables: int) -> Callable[..., int]:
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        run: Callable[..., int] = signature(("PyCFunction_NewEx", ctypes.pythonapi))(self._method, tables, None)
        return run


_builtin = functools.cache(_Builtin)


class DriverCalls:
    """A plan's steps. `run(stream, stamp, state, workspace, *addresses)` gives the driver's status.

    `clear_and_run` first sets the state to zeros. Both need this to be kept.

    Args:
        load: Gives a launch's function, and its bytes of dynamic shared memory.
        mutex: Is held through the steps.
    """

    def __init__(self, plan: Plan, load: Callable[[Launch], tuple[Any, int]], context: int, mutex: Any) -> None:
        self._kept, self._patches = [mutex], list[int]()
        clearing = (_address_of("cuMemsetD8Async"), _STATE, 0, plan.state_bytes, _STREAM) if plan.state_bytes else ()
        launches = [word for step in plan.steps for word in self._launching(step, *load(step))]
        step_list = self._table(*clearing, *launches, 0, 0, 0, 0, 0)
        common = _address_of("cuCtxGetCurrent"), context, ctypes.addressof(mutex), self._table(*self._patches, 0, 0, 0)
        self.clear_and_run = _builtin().bound(self._table(*common, step_list))
        self.run = _builtin().bound(self._table(*common, step_list + 8 * len(clearing)))

    def _launching(self, launch: Launch, function: Any, shared_bytes: int) -> tuple[_Word, ...]:
        words: list[_Word] = []
        for argument in launch.arguments:
            if isinstance(argument, View):
                at = len(words) + ADDRESS
                words += array_words(0, argument.item.size, argument.shape, argument.strides)
                words[at] = _start_of(argument)
            else:
                words.append(_STAMP if argument is PerCall.STAMP else argument)
        first = self._table(*words)
        parameters = self._table(*range(first, first + 8 * len(words), 8))
        # A CUlaunchConfig: seven 32-bit fields, the stream, and no attributes.
        sizes = struct.pack("8I", launch.blocks, 1, 1, launch.kernel.threads, 1, 1, shared_bytes, 0)
        config = self._table(*struct.unpack("4Q", sizes), _STREAM, 0, 0)
        return _address_of("cuLaunchKernelEx"), config, int(function), parameters, 0

    def _table(self, *words: _Word) -> int:
        """The address of these as 64-bit words."""
        self._kept.append(table := (ctypes.c_uint64 * len(words))())
        for at, word in enumerate(words):
            if isinstance(word, _Given):
                self._patches += ctypes.addressof(table) + 8 * at, *word
            else:
                table[at] = word
        return ctypes.addressof(table)


def _start_of(view: View) -> _Word:
    return _Given(_STATE.argument + view.slot - STATE, view.offset) if view.size else 0


def _address_of(name: str) -> int:
    return ctypes.cast(getattr(_libcuda(), name), ctypes.c_void_p).value or 0
