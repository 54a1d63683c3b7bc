"""Keeps Optuna from announcing the tuner's studies."""

import contextlib
import threading
from collections.abc import Iterator

import optuna

# The verbosity is global, and studies on several GPUs start in threads of their own.
_verbosity_lock = threading.Lock()


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Log only warnings inside the block. The verbosity is then restored, for the sake of the user's own studies."""
    with _verbosity_lock:
        previous = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(previous)
