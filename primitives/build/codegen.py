"""Writes the C++ for all the wrapper calls of one kernel.

They go into one source file, so NVRTC runs once a kernel and the scratch can be a plain union.
"""

import json
import math
import textwrap
from collections.abc import Iterable

from coopbench.primitives.build.calls import InterleavedShim, Parameter, Shim

SCRATCH_ALIGNMENT = 16


def _areas(shims: Iterable[Shim]) -> dict[int | None, list[Shim]]:
    """The shims that share memory. Warps run apart, so each width of warp has an area of its own."""
    areas: dict[int | None, list[Shim]] = {}
    for shim in shims:
        if shim.shares_scratch:
            areas.setdefault(shim.lanes, []).append(shim)
    return areas


def scratch_bytes(shims: Iterable[Shim]) -> int:
    """An upper bound on the kernel's scratch. The compiler works out the exact size."""
    return sum(max(shim.scratch_bytes for shim in area) for area in _areas(shims).values())


def translation_unit(shims: Iterable[Shim], *, dynamic: bool) -> str:
    """The source that defines each shim's symbol. With `dynamic`, the launch must supply the scratch."""
    shims = sorted(set(shims), key=lambda shim: shim.symbol)
    lines = [f"#define {macro}" for macro in sorted({macro for shim in shims for macro in shim.call.macros})]
    lines.append("#include <coopbench.cuh>")
    for symbol, arity in sorted({(f.symbol, f.arity) for shim in shims for f in shim.call.functions}):
        lines.append(f'extern "C" __device__ void {symbol}({", ".join(["void*"] * (arity + 1))});')
    lines += map(declarations, shims)
    lines.append("struct Scratch {")
    for lanes, area in _areas(shims).items():
        members = " ".join(f"unsigned char {shim.symbol}[sizeof({shim.symbol}_types::Storage)];" for shim in area)
        count = f"{area[0].symbol}_types::GROUPS"
        lines.append(f"  union alignas({SCRATCH_ALIGNMENT}) {{ {members} }} {_area_name(lanes)}[{count}];")
    lines.append("};")
    memory = f"__shared__ __align__({SCRATCH_ALIGNMENT}) unsigned char coopbench_scratch"
    if dynamic:
        lines += [f"static_assert(sizeof(Scratch) <= {scratch_bytes(shims)});", f"extern {memory}[];"]
    elif _areas(shims):
        lines.append(f"static {memory}[sizeof(Scratch)];")
    lines += map(_function, shims)
    return "\n".join(lines) + "\n"


def _area_name(lanes: int | None) -> str:
    return f"warps_of_{lanes}" if lanes else "block"


def declarations(shim: Shim) -> str:
    x, y, z = shim.block_dim
    threads = math.prod(shim.block_dim)
    return f"""namespace {shim.symbol}_types {{
  constexpr int X = {x}, Y = {y}, Z = {z}, B = {shim.lanes or threads}, GROUPS = {threads} / B;
{_block(shim.call.aliases)}
  using Storage = {shim.call.storage};
}}"""


def _function(shim: Shim) -> str:
    call = shim.call
    formals = [formal for parameter in call.parameters for formal in _formals(parameter)]
    lines = [f"using namespace {shim.symbol}_types;", "const unsigned rank = cub::RowMajorTid(X, Y, Z);"]
    if isinstance(shim, InterleavedShim):
        lines += ["const int tid = rank / GROUPS, group = rank % GROUPS;", "const auto sync = [] { __syncthreads(); };"]
    elif shim.lanes:
        lines.append("const int tid = rank % B, group = rank / B;")
        lines.append("const auto sync = [] { __syncwarp(coopbench::warp_mask<B>()); };")
    else:
        lines += ["const int tid = rank, group = 0;", "const auto sync = [] { __syncthreads(); };"]
    lines += [_view(parameter) for parameter in call.parameters if parameter.kind != "storage"]
    if call.result:
        formals.append("void* result_data")
        lines.append(f"auto& result = *static_cast<{call.result.cpp}*>(result_data);")
    body = _block(call.body).strip()
    if shim.shares_scratch:
        area = f"reinterpret_cast<Scratch*>(coopbench_scratch)->{_area_name(shim.lanes)}"
        # The barrier leaves the scratch free for the next call, whichever wrapper makes it.
        lines += [f"auto& temp = *reinterpret_cast<Storage*>({area} + group);", body, "sync();"]
    elif shim.scratch_bytes and call.own_storage:
        stride = f"{shim.scratch_bytes} / GROUPS"
        lines.append(f"static_assert(sizeof(Storage) <= {stride});")
        memory = f"{call.own_storage.name}_data"
        lines += [f"auto& temp = coopbench::place<Storage>({memory}, group * ({stride}));", body]
    else:
        lines += ["Storage temp;", body]
    head = f'extern "C" __device__ __attribute__((always_inline)) void {shim.symbol}({", ".join(formals)})'
    return head + " {\n  " + "\n  ".join(lines) + "\n}"


def assert_statement(condition: str, message: str) -> str:
    """A device-side assertion, for the body of a shim. `condition` is a C++ expression."""
    literal = json.dumps(message, ensure_ascii=False)
    return f'if (!({condition})) {{ __assertfail({literal}, "coopbench", 0, "a kernel", 1); __trap(); }}'


def written_formals(shim: Shim) -> list[int]:
    """The numbers of the shim's formal parameters that point to an array which it writes."""
    formals = [(parameter, formal) for parameter in shim.call.parameters for formal in _formals(parameter)]
    return [number for number, (parameter, formal) in enumerate(formals) if parameter.writes and "*" in formal]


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
