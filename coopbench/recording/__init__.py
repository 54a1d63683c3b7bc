"""Notes a program's calls in the file that `COOPBENCH_RECORD` names. Without that, no recorder is imported."""

from typing import TYPE_CHECKING, Any

from coopbench.results import paths

if TYPE_CHECKING:
    from .recorder import Recorder

#: While `cb.tune` runs a step, the last of these hears each call of what can be tuned, before its launch.
listeners: list[Any] = []


def current_recorder() -> "Recorder | None":
    """An operation or a kernel asks when it is made, so a program that is not recorded pays nothing for its calls."""
    if not (path := paths.calls_file()):
        return None
    from .recorder import recorder_for

    return recorder_for(path)
