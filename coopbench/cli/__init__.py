"""The `coopbench` command."""

import sys
import warnings
from collections.abc import Sequence

import typer

from coopbench.recording.user_code import users_line

from . import bench, build, compare, doctor, policy, replay, report, tune

app = typer.Typer(
    help="Tune CUB's cooperative primitives for a GPU, and inspect the policies that kernels use.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(tune.tune)
app.command()(build.build)
app.command()(bench.bench)
app.command()(replay.replay)
app.command()(report.report)
app.command()(compare.compare)
app.command()(doctor.doctor)
app.add_typer(policy.app, name="policy")


def _original_error(error: Exception) -> BaseException:
    """Typer takes any EOFError for the end of a prompt, and raises an Abort with no message in its place."""
    if isinstance(error, typer.Abort) and error.__cause__:
        return error.__cause__
    return error


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, by default that of `sys.argv`, and exit. A user's mistake gets one line and no traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        sys.exit(app(arguments, prog_name="coopbench", standalone_mode=False))
    except Exception as caught:
        error = _original_error(caught)
        # Typer does not export the class of its usage errors. One has no message if it has printed the help.
        if hasattr(error, "format_message"):
            if message := error.format_message():
                print(f"error: {message} (see --help)", file=sys.stderr)
            sys.exit(2)
        if place := users_line(error):
            sys.exit(f"error: {place}: {type(error).__name__}: {error}")
        if isinstance(error, ValueError | RuntimeError | OSError | ImportError):
            sys.exit(f"error: {error}")
        raise
