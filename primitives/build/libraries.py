"""cuda.core's `Program` and `Linker`, on the chosen toolkit's NVRTC and nvJitLink.

cuda.core's own are bound for good to the libraries that were loaded first, which may be PyTorch's.
These take the same options, and have as much of the interface as coopbench and Numba use.
"""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.core import ObjectCode

from coopbench.primitives.machine.toolkit import library, library_version

# The values of nvJitLinkInputType.
_INPUT_TYPES = {"cubin": 1, "ptx": 2, "ltoir": 3, "fatbin": 4, "object": 5, "library": 6}


class NvrtcProgram:
    """C++ source, to be compiled by NVRTC. `options` is a `ProgramOptions`."""

    def __init__(self, code: str, code_type: str, options: Any) -> None:
        assert code_type == "c++"
        self._code = code
        self._options = options

    def compile(self, target_type: str, logs: Any = None) -> Any:
        """Gives "ltoir" or "ptx" as an `ObjectCode`, and writes any warnings to `logs`."""
        nvrtc, handle, name = library("nvrtc"), ctypes.c_void_p(), self._options.name
        if status := nvrtc.nvrtcCreateProgram(ctypes.byref(handle), self._code.encode(), name.encode(), 0, None, None):
            raise RuntimeError(f"NVRTC could not start, with error {status}")
        try:
            status = nvrtc.nvrtcCompileProgram(handle, *_counted(self._options.as_bytes("nvrtc", target_type)))
            log = _text(_read(nvrtc, "nvrtcGetProgramLog", handle))
            if status:
                raise RuntimeError(f"NVRTC failed with error {status}\n{log}")
            if logs is not None and log:
                logs.write(log)
            return _object_code(target_type, _read(nvrtc, f"nvrtcGet{target_type.upper()}", handle), name)
        finally:
            nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))


class Linker:
    """Some `ObjectCode`s, to be linked by nvJitLink. `options` is a `LinkerOptions`."""

    def __init__(self, *objects: Any, options: Any) -> None:
        self._objects = objects
        self._options = options
        self._info_log = self._error_log = ""

    def link(self, target_type: str) -> Any:
        """Gives "cubin" or "ptx" as an `ObjectCode`."""
        linker, handle = library("nvJitLink"), ctypes.c_void_p()
        options = self._options.as_bytes("nvjitlink")
        if library_version("nvJitLink") < (12, 5):
            options = [b"--no-cache" if option == b"-no-cache" else option for option in options]
        # A handle that could not be created must not be destroyed: nvJitLink 12.4 would crash.
        if status := linker.nvJitLinkCreate(ctypes.byref(handle), *_counted(options)):
            raise RuntimeError(f"nvJitLink refused the options {b' '.join(options).decode()}, with error {status}")
        try:
            for code in self._objects:
                status = status or _add(linker, handle, code)
            status = status or linker.nvJitLinkComplete(handle)
            self._info_log = _text(_read(linker, "nvJitLinkGetInfoLog", handle))
            self._error_log = _text(_read(linker, "nvJitLinkGetErrorLog", handle))
            if status:
                raise RuntimeError(f"nvJitLink failed with error {status}\nnvJitLink error log: {self._error_log}")
            linked = _read(linker, f"nvJitLinkGetLinked{target_type.capitalize()}", handle)
            return _object_code(target_type, linked, self._options.name)
        finally:
            linker.nvJitLinkDestroy(ctypes.byref(handle))

    def get_info_log(self) -> str:
        return self._info_log

    def get_error_log(self) -> str:
        return self._error_log

    def close(self) -> None:
        """Numba calls this, though `link` has already freed everything."""


def _add(linker: ctypes.CDLL, handle: ctypes.c_void_p, code: Any) -> int:
    data = Path(code.code).read_bytes() if isinstance(code.code, str) else bytes(code.code)
    kind, size = _INPUT_TYPES[code.code_type], ctypes.c_size_t(len(data))
    return int(linker.nvJitLinkAddData(handle, kind, data, size, code.name.encode()))


def _counted(options: Sequence[bytes]) -> tuple[int, Any]:
    return len(options), (ctypes.c_char_p * len(options))(*options)


def _read(owner: ctypes.CDLL, getter: str, handle: ctypes.c_void_p) -> bytes:
    """Both libraries give each output through a pair of functions, one of them for its size."""
    size = ctypes.c_size_t()
    status = getattr(owner, f"{getter}Size")(handle, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value + 1)
    if status := status or (size.value and getattr(owner, getter)(handle, output)):
        raise RuntimeError(f"{getter} failed with error {status}")
    return output.raw[: size.value]


def _text(log: bytes) -> str:
    return log.rstrip(b"\0").decode(errors="replace")


def _object_code(code_type: str, code: bytes, name: str) -> Any:
    return getattr(ObjectCode, f"from_{code_type}")(code, name=name)
