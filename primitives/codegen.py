"""Writes the C++ for all the wrapper calls of one kernel.

They go into one source file, so NVRTC runs once a kernel and the scratch can be a plain union.
"""

import math
import textwrap
from collections.abc import Iterable

from .calls import Parameter, Shim
from .targets import round_up

SCRATCH_ALIGNMENT = 16


def scratch_bytes(shims: Iterable[Shim]) -> int:
    """An upper bound on the kernel's scratch. The compiler works out the exact size."""
    return round_up(max((shim.scratch_bytes for shim in shims), default=0), SCRATCH_ALIGNMENT)


def translation_unit(shims: Iterable[Shim], *, dynamic: bool) -> str:
    """The source that defines each shim's symbol. With `dynamic`, the launch must supply the scratch."""
    shims = sorted(set(shims), key=lambda shim: shim.symbol)
    lines = [f"#define {macro}" for macro in sorted({macro for shim in shims for macro in shim.call.macros})]
    lines.append("#include <coopbench.cuh>")
    lines += map(_types, shims)
    members = " ".join(f"{shim.symbol}_types::Storage {shim.symbol};" for shim in shims if shim.scratch_bytes)
    lines.append(f"union Scratch {{ {members} }};")
    area = f"__shared__ __align__({SCRATCH_ALIGNMENT}) unsigned char coopbench_scratch"
    if dynamic:
        lines += [f"static_assert(sizeof(Scratch) <= {scratch_bytes(shims)});", f"extern {area}[];"]
    elif members:
        lines.append(f"static {area}[sizeof(Scratch)];")
    lines += map(_function, shims)
    return "\n".join(lines) + "\n"


def _types(shim: Shim) -> str:
    x, y, z = shim.block_dim
    return f"""namespace {shim.symbol}_types {{
  constexpr int X = {x}, Y = {y}, Z = {z}, B = {math.prod(shim.block_dim)};
{_block(shim.call.aliases)}
  using Storage = {shim.call.storage};
}}"""


def _function(shim: Shim) -> str:
    call = shim.call
    formals = [formal for parameter in call.parameters for formal in _formals(parameter)]
    lines = [f"using namespace {shim.symbol}_types;", "const int tid = cub::RowMajorTid(X, Y, Z);"]
    lines += map(_view, call.parameters)
    if call.result:
        formals.append("void* result_data")
        lines.append(f"auto& result = *static_cast<{call.result.cpp}*>(result_data);")
    if shim.scratch_bytes:
        lines += ["auto& temp = *reinterpret_cast<Storage*>(coopbench_scratch);", _block(call.body).strip()]
        # Leaves the scratch free for the next call, whichever wrapper makes it.
        lines.append("__syncthreads();")
    else:
        lines += ["Storage temp;", _block(call.body).strip()]
    head = f'extern "C" __device__ __attribute__((always_inline)) void {shim.symbol}({", ".join(formals)})'
    return head + " {\n  " + "\n  ".join(lines) + "\n}"


def _formals(parameter: Parameter) -> list[str]:
    extras = {"span": ["size"], "strided": ["size", "stride"]}.get(parameter.kind, [])
    return [f"void* {parameter.name}_data", *(f"long long {parameter.name}_{extra}" for extra in extras)]


def _view(parameter: Parameter) -> str:
    name, cpp = parameter.name, parameter.cpp
    if parameter.kind in ("items", "scalar"):
        return f"auto& {name} = *static_cast<{cpp} (*)[{parameter.length}]>({name}_data);"
    stride = f"{name}_stride" if parameter.kind == "strided" else f"sizeof({cpp})"
    return f"const coopbench::Span<{cpp}> {name}{{static_cast<{cpp}*>({name}_data), {name}_size, {stride}}};"


def _block(code: str) -> str:
    return textwrap.indent(textwrap.dedent(code).strip(), "  ")
