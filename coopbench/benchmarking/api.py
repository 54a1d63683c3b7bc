"""`cb.bench`."""

import contextlib
import contextvars
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from cuda.core import Device
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from coopbench.primitives.machine.targets import NoGpuError, Target, current_gpu
from coopbench.primitives.runtime.captures import refuse_capture
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.primitives.runtime.runtime import default_runtime
from coopbench.results import paths
from coopbench.results.benchmark_records import point_text, problem_at, recordable_point, save_point
from coopbench.results.records import CacheState, Study, new_run
from coopbench.results.writing import check_can_write_in
from coopbench.tuning.measure.bench import memcpy_gb_per_s
from coopbench.tuning.measure.fields import FieldTools
from coopbench.tuning.measure.instruments import instruments
from coopbench.tuning.measure.runner import versions
from coopbench.tuning.workload.axes import Over, list_points

from . import showing
from .arrays import locate, make_room, values_in
from .clocking import current_streams
from .comparing import Comparer
from .first_entrant import FirstEntrant
from .race import RaceResult, Rules, failure, race

_LIBRARIES = ("torch", "triton", "cupy", "jax")


@dataclass
class Command:
    """What a command says to every benchmark that runs under it, and the results that those give it.

    Attributes:
        name: For a benchmark that the command calls directly, as it does a `functools.partial`.
        rules: These take the place of the benchmarks' own.
    """

    name: str | None = None
    rules: Rules = field(default_factory=Rules)
    as_json: bool = False
    run: str = field(default_factory=new_run)
    results: list[RaceResult] = field(default_factory=list)
    folders: set[Path] = field(default_factory=set)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _command.set(self)
        try:
            yield
        finally:
            _command.reset(token)

    def keep(self, result: RaceResult, folder: Path | None = None) -> None:
        self.folders.add(save_point(result.study, result.trials, folder).parent)
        self.results.append(result)

    def show(self, title: str, results: Sequence[RaceResult]) -> None:
        if self.as_json:
            print(*map(showing.as_json, results), sep="\n", flush=True)
        else:
            showing.print_table(f"{title} on {results[0].study.gpu}", results)


_command: contextvars.ContextVar[Command | None] = contextvars.ContextVar("command", default=None)


def bench(
    entrants: Mapping[str, Callable[..., Any]],
    inputs: Callable[..., Any],
    over: Over | None = None,
    *,
    name: str | None = None,
    outputs: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    cache: CacheState | None = None,
    rounds: int | None = None,
    records: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Check some callables against the first, time them side by side on the GPU, and save the records.

    An entrant may return its results, write to an output argument or work in place. It gets copies of the
    arrays. One that is wrong or raises gets a `status` and a `reason`, and the others go on.

    Args:
        entrants: Callables by their names. The others are checked and judged against the first.
        inputs: Takes a point's values by keyword, and returns the tuple of arguments that every entrant gets.
        over: Axes by their names. A list gives its values, and a `range` is a span that is sampled. It may also be a
            list of dicts, one for each point.
        name: Tells this benchmark from others in reports. By default it is the calling function's, or the script's.
        outputs: Takes an entrant's result and then its arguments, and returns what to compare. It is not timed.
        rtol: The relative tolerance of floats. By default it follows from their type.
        atol: Their absolute tolerance. By default it is `rtol` times the size of a typical item of the output.
        cache: "warm" times calls in a row with their data in the L2 cache, and "cold" flushes it before each.
            By default, data of up to twice its size is timed warm, as the tuner times it.
        rounds: The count of samples of each entrant. By default, sampling ends once the medians have settled.
        records: The folder for the records, in place of this machine's own.
        quiet: Shows no progress and no table.

    Returns:
        A row for each point and entrant, with the axes, `entrant`, `status`, `time_ms`, `speed_up` and `verdict`
        against the first entrant, `spread`, `samples`, `host_us`, `first_call_s`, `gb_per_s`, `ceiling_share`,
        `cache`, `disturbance`, `uncaptured` and `reason`.

    Example:
        >>> cb.bench(
        ...     {"PyTorch": lambda x: x.softmax(-1), "coopbench": cb.ops.softmax},
        ...     lambda width: (torch.randn(4096, width, device="cuda"),),
        ...     over={"width": range(100, 20_001)},
        ... )
    """
    points = list_points(over)
    _check_arguments(entrants, inputs, points, {"rtol": rtol, "atol": atol})
    command = _command.get() or Command()
    name = name or _callers_name(command)
    own = Rules(cache, rounds)
    rules = Rules(command.rules.cache or own.cache, command.rules.rounds or own.rounds)
    target = require_gpu("cb.bench")
    folder = Path(records).expanduser() if records else paths.trials_dir()
    check_can_write_in(folder, "" if records else paths.UNWRITABLE_HOME_ADVICE)
    results = []
    with contextlib.closing(FieldTools(instruments(target.ordinal))) as fields:
        ceiling = memcpy_gb_per_s(target.ordinal)
        comparer = Comparer(fields, rtol, atol)

        def at_point(point: Mapping[str, Any]) -> RaceResult:
            study = _study(name, point, target, command.run)
            make_room(target.memory_bytes // 2)
            try:
                arguments = _arguments(inputs, point, target)
                judge = FirstEntrant(arguments, fields, comparer, outputs)
            except Exception as error:
                if not _is_shortage(error):
                    raise
                trial = failure("inputs", MemoryError(f"the inputs and two copies of them do not fit: {error}"))
                study = replace(study, first_entrant=next(iter(entrants)))
                return RaceResult(study, [replace(trial, entrant=each) for each in entrants])
            if judge.arrays:
                dtype = judge.arrays[0].dtype
                items = max(array.size for array in judge.arrays) or None
                study = replace(
                    study, problem=problem_at(name, study.point or {}, dtype.name, dtype.itemsize), items=items
                )
            with current_streams(DEFAULT_STREAM):
                result = race(study, [judge.entrant(*each) for each in entrants.items()], judge, target, rules)
            found = {**study.versions, **_library_versions()}
            return replace(result, study=replace(result.study, versions=found, memcpy_gb_per_s=ceiling))

        for point in points if quiet else _with_progress(name, points):
            results.append(at_point(point))
            command.keep(results[-1], folder)
    if command.as_json or not quiet:
        command.show(name, results)
    if not quiet and not _command.get():
        print(f"Run {command.run}. Trial records: {folder}")
    return showing.as_frame(points, results)


def require_gpu(user: str) -> Target:
    """The current GPU, whose context is then current in this thread."""
    try:
        target = current_gpu()
    except NoGpuError as error:
        raise RuntimeError(f"{user} needs a GPU, but {error}. `coopbench report` shows the shipped figures.") from None
    refuse_capture(default_runtime().driver)
    Device(target.ordinal).set_current()
    return target


def _check_arguments(
    entrants: Any, inputs: Any, points: Sequence[Mapping[str, Any]], tolerances: Mapping[str, Any]
) -> None:
    if not isinstance(entrants, Mapping) or not entrants:
        raise TypeError(f'cb.bench takes a dict of callables, as in {{"mine": f, "theirs": g}}; got {entrants!r:.80}.')
    for name, call in entrants.items():
        if not (isinstance(name, str) and name):
            raise TypeError(f"an entrant is named {name!r}. Give each some text as its name.")
        if not callable(call):
            raise TypeError(f"the entrant {name!r} is a {type(call).__name__}. Pass a function of the inputs.")
    if not callable(inputs):
        raise TypeError(
            f"inputs is a {type(inputs).__name__}. Pass a function that returns the arguments: lambda: (x,)."
        )
    if taken := [axis for point in points for axis in point if axis in showing.COLUMNS]:
        raise ValueError(f"the axis {taken[0]!r} has the name of a column of the results. Give it another.")
    for keyword, value in tolerances.items():
        if value is not None and not (isinstance(value, int | float) and value >= 0):
            raise ValueError(f"{keyword}={value!r} is not a tolerance. Use a number from 0 up.")


def _arguments(inputs: Callable[..., Any], point: Mapping[str, Any], target: Target) -> Sequence[Any]:
    made = inputs(**point)
    if made is None or isinstance(made, Mapping):
        raise TypeError(f"inputs returned {'a dict' if made is not None else None}. Return a tuple of the arguments.")
    arguments = made if isinstance(made, tuple | list) else (made,)
    for array in map(locate, values_in(arguments)):
        ordinal = default_runtime().driver.device_of(array.address) if array and array.size else None
        if ordinal not in (None, target.ordinal):
            raise ValueError(
                f"inputs made an array on GPU {ordinal}, but the current one is GPU {target.ordinal}. "
                f"Make GPU {ordinal} current first, as torch.cuda.set_device({ordinal}) does."
            )
    return arguments


def _is_shortage(error: Exception) -> bool:
    """Each library has its own error for that, and some have only their own words."""
    text = f"{type(error).__name__} {error}".lower().replace("_", "").replace(" ", "")
    return isinstance(error, MemoryError) or "outofmemory" in text


def _study(name: str, point: Mapping[str, Any], target: Target, run: str) -> Study:
    """As for a point whose inputs have no array."""
    recorded = recordable_point(point)
    return Study(
        problem=problem_at(name, recorded, "none", 1),
        point=recorded or None,
        source="measured",
        arch=target.arch.name,
        gpu=target.gpu,
        versions=versions(target),
        run=run,
    )


def _library_versions() -> dict[str, str]:
    return {name: str(module.__version__) for name in _LIBRARIES if (module := sys.modules.get(name))}


def _callers_name(command: Command) -> str:
    frame = sys._getframe(2)
    code = frame.f_code
    if command.name and frame.f_globals.get("__name__", "").startswith("coopbench."):
        return command.name
    if not code.co_name.startswith("<"):
        return code.co_name
    # A notebook gives each cell a file name that is new in every session.
    is_script = Path(code.co_filename).is_file() and not Path(code.co_filename).stem.isdigit()
    return Path(code.co_filename).stem if is_script else "benchmark"


def _with_progress(name: str, points: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A bar on a terminal, and otherwise a line for each point. A thread to redraw it would slow the entrants."""
    console = showing.new_console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    is_hidden = not console.is_terminal
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False, disable=is_hidden
    ) as progress:
        task = progress.add_task(name, total=len(points))
        for done, point in enumerate(points):
            description = f"{name} {point_text(recordable_point(point))}".strip()
            progress.update(task, completed=done, description=description, refresh=True)
            if is_hidden:
                console.print(f"[{done + 1}/{len(points)}] {description}", soft_wrap=True)
            yield point
