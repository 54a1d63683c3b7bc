"""A process that runs functions on request, can be killed and replaced, and dies with its parent.

multiprocessing is not used, since it would import the user's main script again in each worker.
"""

import contextlib
import os
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

T = TypeVar("T")


class WorkerError(RuntimeError):
    """The function raised, or the worker died or ran out of time."""


class Worker:
    """One call at a time. After a worker has died, the next call starts another."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = ""
        self._closed = False
        self._lock = threading.RLock()

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise WorkerError("the worker was closed")
            if self._process is None:
                # Its temporary files, precompiled headers above all, must go even if it is killed.
                self._folder = tempfile.mkdtemp(prefix="coopbench-worker-")
                environment = {
                    "PYTHONPATH": os.pathsep.join(sys.path),
                    "TMPDIR": self._folder,
                    "OMP_NUM_THREADS": "1",
                }
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env={**os.environ, **environment, **self._environment},
                    start_new_session=True,  # Ctrl-C is for the parent.
                )
            return self._process

    def call(self, function: Callable[..., T], *args: Any, timeout: float) -> T:
        process = self.start()
        assert process.stdin
        assert process.stdout
        request = pickle.dumps((function, args))
        watchdog = threading.Timer(timeout, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            result: T
            error, result = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = process.wait()
            watchdog.join(0.1)
            self.restart()
            cause = f"died with status {status}" if watchdog.is_alive() else f"gave no answer in {timeout:g} s"
            raise WorkerError(f"the worker {cause}") from None
        finally:
            watchdog.cancel()
        if error:
            raise WorkerError(error)
        return result

    def restart(self) -> None:
        """Kill the process. The next call starts a fresh one."""
        with self._lock:
            process, self._process = self._process, None
            if process:
                process.kill()
                with contextlib.suppress(OSError), process:
                    pass
                shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.restart()


def serve() -> None:
    """The worker's side."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not end up among the replies.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    while True:
        try:
            function, args = pickle.loads(requests.get())
            reply = pickle.dumps((None, function(*args)))
        except Exception as error:
            reply = pickle.dumps((f"{type(error).__name__}: {error}", None))
        with contextlib.suppress(BrokenPipeError):
            replies.write(reply)
            replies.flush()


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes however the parent ends, and this thread sees it even while a call hangs."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(pipe))
    folder = Path(os.environ["TMPDIR"])
    if folder.name.startswith("coopbench-worker-"):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
