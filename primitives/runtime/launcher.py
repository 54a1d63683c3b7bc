"""Lays out a plan's driver calls in memory, for `launcher.ll` to fill in and make."""

import array
import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from coopbench.primitives.build import cache

from .clearing import clearing_launch
from .driver import Driver
from .plan import STREAM, Launch, Plan, Word, parameters_of
from .symbols import Size, Symbol

#: The status of a call that did nothing, because the launcher's context was not current.
ELSEWHERE = -1

_METH_FASTCALL = 0x80
# launcher.ll's `given` starts with the frame's own address. Then come the slots, from the lowest up.
_FRAME_ADDRESS = 0
_FIRST_SLOT = 1 - STREAM
_COOPERATIVE_ATTRIBUTE = 2
_ATTRIBUTE_VALUE_WORDS = 8


def object_code() -> bytes:
    """`launcher.ll`, compiled or from the cache. Users need no C compiler for it, since Numba brings LLVM."""
    from llvmlite import binding

    source = Path(__file__).with_suffix(".ll").read_text()

    def compile_source() -> bytes:
        machine = _host_machine()
        module = binding.parse_assembly(source, binding.create_context())
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        return bytes(machine.emit_object(module))

    return cache.cached(("launcher", source, binding.get_process_triple(), binding.llvm_version_info), compile_source)


def _host_machine() -> Any:
    """For any processor of this family, so that the code runs on other machines too."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)


class _MachineCode:
    """The launcher's object code, loaded."""

    def __init__(self) -> None:
        from llvmlite import binding

        code_in_memory = binding.ObjectFileRef.from_data(object_code())
        empty_module = binding.parse_assembly("", binding.create_context())
        self._engine = binding.create_mcjit_compiler(empty_module, _host_machine())
        self._engine.add_object_file(code_in_memory)
        self._engine.finalize_object()
        self._name = ctypes.create_string_buffer(b"run")
        code = self._engine.get_function_address("run")
        self._method = (ctypes.c_uint64 * 4)(ctypes.addressof(self._name), code, _METH_FASTCALL)
        # Python reads a builtin's PyMethodDef until it frees the builtin, which may be after this module is gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def bound_to(self, tables_address: int, memory: object) -> Callable[..., int]:
        """The builtin keeps `memory` alive, as its `__module__`."""
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
        new_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        run: Callable[..., int] = new_builtin(self._method, tables_address, memory)
        return run


_machine_code = functools.cache(_MachineCode)


class _InFrame(int):
    """The address of this many bytes into the frame."""


class Frame:
    """All that the driver reads for a plan's launches, with patches for what differs between calls.

    Attributes:
        sizes: What each call must compute, and pass after its words. The first two are the bytes of workspace
            and of state.

    Without a `clearing_function`, which is the loaded kernel of `clearing_launch`, the state cannot be cleared.
    """

    def __init__(self, plan: Plan, functions: Sequence[int], driver: Driver, clearing_function: int = 0) -> None:
        self.sizes: list[Size] = [plan.workspace_bytes, plan.state_bytes]
        self._size_indices: dict[str, int] = {}
        self._first_size = _FIRST_SLOT + plan.word_count
        self.data = bytearray()
        self.patches: list[int] = []
        launch_kernel = driver.entry_point("cuLaunchKernelEx")

        def step(launch: Launch, function: int) -> tuple[int, ...]:
            return launch_kernel, self._add_config(launch), function, self._add_parameters(launch), 0

        steps = [field for pair in zip(plan.launches, functions, strict=True) for field in step(*pair)]
        clearing_step = step(clearing_launch(plan), clearing_function) if plan.has_state else ()
        #: Where the steps start, with and without one that first sets the state to zeros.
        self.clearing_offset = self._add("Q", clearing_step)
        self.launching_offset = self._add("Q", [*steps, 0, 0, 0, 0, 0])

    def _add_config(self, launch: Launch) -> _InFrame:
        """A CUlaunchConfig."""
        attributes = 0
        if launch.kernel.is_cooperative:
            attributes = self._add("Q", [_COOPERATIVE_ATTRIBUTE, 1, *[0] * (_ATTRIBUTE_VALUE_WORDS - 1)])
        config = self._add("I", [*launch.grid, *launch.block, launch.shared_bytes, 0])
        self._add("Q", [Word(STREAM), attributes, int(launch.kernel.is_cooperative)])
        return config

    def _add_parameters(self, launch: Launch) -> _InFrame:
        """A word for each parameter, and a table of their addresses. A narrow parameter is a word's low bytes."""
        values = list(parameters_of(launch.kernel, launch.arguments))
        first = self._add("Q", values)
        return self._add("Q", [_InFrame(first + 8 * number) for number in range(len(values))])

    def _add(self, code: str, values: Sequence[Size | Word]) -> _InFrame:
        """Append fields of one of `struct`'s types, and give the place of the first."""
        start = _InFrame(len(self.data))
        for value in values:
            if isinstance(value, Word):
                self._patch(_FIRST_SLOT + value.slot)
                value = value.offset
            if isinstance(value, Symbol):
                self._patch(self._index_of(value))
                value = 0
            elif isinstance(value, _InFrame):
                self._patch(_FRAME_ADDRESS)
            self.data += struct.pack(code, value % (1 << 64))
        return start

    def _patch(self, index: int) -> None:
        self.patches += len(self.data), index

    def _index_of(self, size: Symbol) -> int:
        if size.name not in self._size_indices:
            self._size_indices[size.name] = self._first_size + len(self.sizes)
            self.sizes.append(size)
        return self._size_indices[size.name]


class Launcher:
    """`run(words, sizes, stream, stamp=0, state=0, workspace=0)` makes the launches, and gives the driver's status.

    `clear_and_run` first sets the state to zeros.
    """

    def __init__(self, frame: Frame, context_id: int, driver: Driver) -> None:
        self._memory: list[array.array[int]] = []
        template = self._keep(array.array("q", frame.data))
        patches = self._keep(array.array("q", [*frame.patches, -1, 0]))
        common = driver.entry_point("cuCtxGetId"), context_id, template, len(frame.data) // 8, patches
        self.run, self.clear_and_run = (
            _machine_code().bound_to(self._keep(array.array("Q", [*common, offset])), self._memory)
            for offset in (frame.launching_offset, frame.clearing_offset)
        )

    def _keep(self, table: "array.array[int]") -> int:
        self._memory.append(table)
        return table.buffer_info()[0]
