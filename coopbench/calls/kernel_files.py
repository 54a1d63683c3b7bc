"""Finds the kernel that a command's argument names as `file.py:name`, and its rules."""

from pathlib import Path

from coopbench.kernels.autotune import Autotuned
from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.machine.targets import Target
from coopbench.recording.user_code import run_script
from coopbench.results.entries import Entry
from coopbench.results.lookup import Ranking, TargetNames
from coopbench.results.rules import rules_in
from coopbench.results.tables import all_tables
from coopbench.tile.kernel import TileKernel
from coopbench.workloads.kernels import WORKLOADS

HELP = f"{', '.join(WORKLOADS)}, ops.NAME, or file.py:name for a kernel of your own"
_NEEDS_CALL = (
    "{name} is a tile kernel, whose code depends on a real call's grid and arguments. Give coopbench tune a step that "
    "calls it, with --over. Or run your program with COOPBENCH_RECORD=calls.jsonl, and give coopbench tune or "
    "coopbench build --calls calls.jsonl. Or in Python, use cb.tune, {name}[programs].policy(...) or cb.bench."
)


def split_kernel_name(name: str) -> tuple[str, str]:
    """The file and the name in it, which may be empty."""
    file, _, attribute = name.rpartition(":") if ":" in name else (name, "", "")
    if not file.endswith(".py"):
        raise ValueError(f"{name!r} is not a workload. Use {HELP}.")
    return file, attribute


def find_autotuned(name: str) -> Autotuned:
    """This runs the file."""
    kernel = find_kernel(name)
    if isinstance(kernel, TileKernel):
        raise needs_call_error(kernel)
    return kernel


def needs_call_error(kernel: TileKernel) -> ValueError:
    return ValueError(_NEEDS_CALL.format(name=kernel.__name__))


def rules_of(kernel: Autotuned | TileKernel, target: Target | None) -> list[tuple[list[Entry], Path]]:
    """Those that its present code has for calls on that target, each with its table."""
    if isinstance(kernel, TileKernel):
        return stored_rules(kernel.__name__, fingerprint(kernel.py_func), kernel._definition.table, target)
    return stored_rules(kernel.__name__, fingerprint(kernel._workload.make.function), kernel._workload.table, target)


def stored_rules(name: str, code: str, table: Path | None, target: Target | None) -> list[tuple[list[Entry], Path]]:
    """For any dtype. With no target, they are those of every GPU."""
    found = [
        (rule, path)
        for path, entries in all_tables(table, with_shipped=False)
        for rule in rules_in(each for each in entries if (each.problem.workload, each.problem.code) == (name, code))
    ]
    if target is None:
        return found
    names = TargetNames(target.arch.name, target.gpu, target.aliases)
    problems = {rule[0].problem for rule, _ in found}
    in_use = {entry.target for problem in problems for entry, _ in Ranking(problem, names, table).rules}
    return [(rule, path) for rule, path in found if rule[0].target in in_use]


def find_kernel(name: str) -> Autotuned | TileKernel:
    """This runs the file."""
    file, attribute = split_kernel_name(name)
    path = Path(file).absolute()
    scope, error = run_script(path)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        raise ValueError(f"{path}, line {error.lineno}: {error.msg}")
    if error:
        raise error
    if isinstance(kernel := scope.get(attribute), TileKernel):
        return kernel
    found = {key: value for key, value in scope.items() if isinstance(value, Autotuned)}
    if attribute not in found:
        choices = " or ".join(f"{file}:{key}" for key in found) or "@cb.autotune on a function at its top level"
        raise ValueError(f"{file} has no autotuned kernel named {attribute!r}. Use {choices}.")
    return found[attribute]
