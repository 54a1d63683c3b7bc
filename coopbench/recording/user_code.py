"""Names the user's kernels, operators and classes by file and name, and finds them again by running those files."""

import functools
import importlib
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from coopbench.primitives.build.identity.walk import is_library
from coopbench.results import paths
from coopbench.results.calls import CodePlace

_files_run: list[str] = []


class NotFoundError(ValueError):
    """A file of calls names code that cannot be had."""


class Script(NamedTuple):
    """The globals that a file has set, and the error that stopped it early, if any."""

    scope: Mapping[str, Any]
    error: BaseException | None


def refer_to(value: Any, definition: Any = None) -> CodePlace:
    """By a global name that it has. `definition` is the function that it was made from, whose file is tried first."""
    definition = getattr(value, "py_func", value) if definition is None else definition
    own_name = getattr(definition, "__qualname__", None) or repr(value)
    for scope in _scopes(definition):
        file = scope.get("__file__")
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        if _look_up(scope, own_name) is value:
            name: str | None = own_name
        else:
            name = next((name for name, each in list(scope.items()) if each is value), None)
        if name:
            spec = scope.get("__spec__")
            return CodePlace(name, str(Path(file).absolute()), spec.name if spec and spec.parent else None)
    return CodePlace(own_name)


def _scopes(definition: Any) -> Iterator[Mapping[str, Any]]:
    """The globals of its own file, then those of the user's other modules, and last those of the main script.

    A module comes before the script that imports from it, since running a script may start a whole program.
    """
    yield getattr(definition, "__globals__", {})
    modules = sorted(sys.modules.copy().items(), key=lambda pair: pair[0] in ("__main__", "__mp_main__"))
    for name, module in modules:
        if type(module) is ModuleType and (name == "__main__" or not is_library(name)):
            yield vars(module)
    # A script that `runpy` or `exec` runs is no module.
    for frame, _ in traceback.walk_stack(None):
        yield frame.f_globals


def _look_up(scope: Mapping[str, Any], dotted_name: str) -> Any:
    first, *attributes = dotted_name.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), attributes, scope.get(first))


def find(code: CodePlace, near: Path) -> Any:
    """Run the code's file, once in a process. If it has moved, it is sought from `near` and the working folder."""
    if code.file is None:
        raise NotFoundError(f"{code.name} has no name at the top level of a .py file. Give it one, and record again.")
    file = _locate(Path(code.file), code.module, near)
    script = _import(file, code.module) if code.module else run_script(file)
    # A script with no `if __name__ == "__main__":` stops at its first use of a GPU, with its kernels defined.
    if (value := _look_up(script.scope, code.name)) is not None:
        return value
    if script.error:
        raise NotFoundError(f"{file} stopped before it defined {code.name}, with {script.error!r}.")
    raise NotFoundError(f'{file} does not define {code.name}. Define it outside `if __name__ == "__main__":`.')


def _locate(recorded: Path, module: str | None, near: Path) -> Path:
    """The file itself, or else the one that has the most of its path's end in common with it."""
    tails = [Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts))]
    places = [recorded, *(folder / tail for tail in tails for folder in (near, Path.cwd()))]
    if module:
        in_package = Path(*recorded.parts[-_depth(recorded, module) :])
        places += [Path(folder, in_package) for folder in sys.path]
    for place in places:
        if place.suffix == ".py" and place.is_file():
            return place.absolute()
    raise NotFoundError(f"{recorded} is not there, nor beside the file of calls, nor in the working folder.")


def _depth(file: Path, module: str) -> int:
    """How many parts of a file's path lie below the folder that its package is imported from."""
    return len(module.split(".")) + (1 if file.name == "__init__.py" else 0)


@functools.cache
def _import(file: Path, module: str) -> Script:
    names = file.parent.parts if file.name == "__init__.py" else file.with_suffix("").parts
    if ".".join(names[-len(module.split(".")) :]) != module:
        raise NotFoundError(f"{file} is not the module {module}.")
    root = str(file.parents[_depth(file, module) - 1])
    if root not in sys.path:
        sys.path.insert(0, root)
    _files_run.append(str(file))
    try:
        with paths.not_recording():
            return Script(vars(importlib.import_module(module)), None)
    except (Exception, SystemExit) as error:
        return Script({}, error)


@functools.cache
def run_script(path: Path) -> Script:
    """As Python would run it, but not as `__main__`."""
    sys.path.insert(0, str(path.parent))
    _files_run.append(str(path))
    # No module has this name, so its functions go to the builders by value.
    scope = {"__name__": "coopbench_script", "__file__": str(path)}
    try:
        with paths.not_recording():
            exec(compile(path.read_bytes(), path, "exec"), scope)
    except (Exception, SystemExit) as error:
        return Script(scope, error)
    return Script(scope, None)


def users_line(error: BaseException) -> str | None:
    """The last place that the error passed through, in a file that was run here."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _files_run]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None
