"""Processes that run functions on request, can be killed and replaced, and die with their parent.

Workers are forked from a nursery process that has done the slow set-up once, so they start in
milliseconds and share its memory. multiprocessing would import the user's main script again.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

#: Set in a worker's environment.
MARK = "COOPBENCH_WORKER"
_SET_UP_TIMEOUT_S = 300
_PR_SET_PDEATHSIG = 1


class WorkerError(RuntimeError):
    """The function raised, or the worker died or ran out of time."""


class ClosedError(RuntimeError):
    """The workers have been shut down, so the call's failure says nothing about its function."""


class ForkServer:
    """Runs `set_up(*args)` in a new process, and forks workers from it. `set_up` must not create a CUDA context."""

    def __init__(self, set_up: Callable[..., None], *args: Any, environment: Mapping[str, str] | None = None) -> None:
        self._set_up = pickle.dumps((set_up, args))
        self._environment = dict(environment or {})
        self._lock = threading.Lock()
        self._closed = False
        self._start()

    def fork(self, end: socket.socket) -> int:
        """The id of a new process that serves requests on `end`."""
        if (reply := self._ask(b"0", end.fileno())) is None:
            raise WorkerError("the worker did not start")
        return reply

    def reap(self, pid: int) -> int | None:
        """Kill a worker, wait until it has gone, and give its exit status."""
        return self._ask(b"%d" % pid)

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _start(self) -> None:
        # Temporary files, precompiled headers above all, must go even if the workers are killed.
        self._folder = tempfile.mkdtemp(prefix="coopbench-worker-")
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(_SET_UP_TIMEOUT_S)
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": self._folder, "OMP_NUM_THREADS": "1"}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _breed; _breed()"],
                stdin=theirs.fileno(),
                env={**os.environ, **environment, MARK: "1", **self._environment},
                start_new_session=True,  # Ctrl-C is for the parent.
            )
        self._control.send(self._set_up)

    def _kill(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._control.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _ask(self, message: bytes, *files: int) -> int | None:
        with self._lock:
            try:
                socket.send_fds(self._control, [message], files)
                return int(self._control.recv(32))
            except (OSError, ValueError):
                if self._closed:
                    raise ClosedError from None
                self._kill()
                self._start()
                return None


class Worker:
    """One call at a time. After a worker has died, the next call starts another."""

    def __init__(self, nursery: ForkServer) -> None:
        self._fork_server = nursery
        self._channel: socket.socket | None = None
        self._pid = 0
        self._is_interrupted = False

    def call(self, function: Callable[..., T], *args: Any, timeout: float) -> T:
        if self._is_interrupted:
            self.stop()
        channel = self._channel or self._start()
        channel.settimeout(timeout)
        try:
            with channel.makefile("rwb") as stream:
                pickle.dump((function, args), stream, protocol=5)
                stream.flush()
                result: T
                error, result = pickle.load(stream)
        except TimeoutError:
            self.stop()
            raise WorkerError(f"the worker gave no answer in {timeout:.3g} s") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerError(f"the worker died with status {self.stop()}") from None
        if error:
            raise WorkerError(error)
        return result

    def interrupt(self) -> None:
        """End the call that another thread is in."""
        if channel := self._channel:
            self._is_interrupted = True
            with contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)

    def stop(self) -> int | None:
        """Kill the process, and give its exit status."""
        channel, self._channel, self._is_interrupted = self._channel, None, False
        if channel is None:
            return None
        with channel:
            return self._fork_server.reap(self._pid)

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._pid = self._fork_server.fork(theirs)
        self._channel = ours
        return ours


def _breed() -> None:
    """The nursery's side. Its socket closes however the parent ends."""
    control = socket.socket(fileno=0)
    children = set()
    try:
        # If this fails, so will the workers' calls, and they report why.
        with contextlib.suppress(Exception):
            set_up, args = pickle.loads(control.recv(1 << 16))
            set_up(*args)
        gc.freeze()  # Otherwise each collection walks, and so copies, all that the set-up made.
        while True:
            message, files, _, _ = socket.recv_fds(control, 32, 1)
            reply = pid = int(message)
            if files:
                if (reply := os.fork()) == 0:
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                    _serve(socket.socket(fileno=files[0]))
                children.add(reply)
                os.close(files[0])
            elif pid in children:
                children.remove(pid)
                os.kill(pid, signal.SIGKILL)
                reply = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            control.send(b"%d" % reply)
    finally:
        shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


def _serve(channel: socket.socket) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(2, 1)  # The parent's standard output may be a table or JSON.
        stream = channel.makefile("rwb")
        while True:
            function, args = pickle.load(stream)
            try:
                reply = pickle.dumps((None, function(*args)))
            except Exception as error:
                reply = pickle.dumps((f"{type(error).__name__}: {error}", None))
            del function, args
            stream.write(reply)
            stream.flush()
    finally:
        os._exit(1)
