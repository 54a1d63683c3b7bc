"""Finds the autotuned kernel that a command's argument names as `file.py:name`."""

from pathlib import Path

from coopbench.kernels.autotune import Autotuned
from coopbench.recording.user_code import run_script
from coopbench.tile.kernel import TileKernel
from coopbench.workloads.kernels import WORKLOADS

HELP = f"{', '.join(WORKLOADS)}, ops.NAME, or file.py:name for a kernel of your own"
_NEEDS_CALL = (
    "{name} is a tile kernel, whose code depends on a real call's grid and arguments. Run your program with "
    "COOPBENCH_RECORD=calls.jsonl, and give coopbench tune or coopbench build --calls calls.jsonl. Or in Python, "
    "use {name}[programs].tune_on(...), {name}[programs].policy(...) or cb.bench."
)


def split_kernel_name(name: str) -> tuple[str, str]:
    """The file and the name in it, which may be empty."""
    file, _, attribute = name.rpartition(":") if ":" in name else (name, "", "")
    if not file.endswith(".py"):
        raise ValueError(f"{name!r} is not a workload. Use {HELP}.")
    return file, attribute


def find_autotuned(name: str) -> Autotuned:
    """This runs the file."""
    file, attribute = split_kernel_name(name)
    path = Path(file).absolute()
    scope, error = run_script(path)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        raise ValueError(f"{path}, line {error.lineno}: {error.msg}")
    if error:
        raise error
    if isinstance(scope.get(attribute), TileKernel):
        raise ValueError(_NEEDS_CALL.format(name=attribute))
    found = {key: value for key, value in scope.items() if isinstance(value, Autotuned)}
    if attribute not in found:
        choices = " or ".join(f"{file}:{key}" for key in found) or "@cb.autotune on a function at its top level"
        raise ValueError(f"{file} has no autotuned kernel named {attribute!r}. Use {choices}.")
    return found[attribute]
