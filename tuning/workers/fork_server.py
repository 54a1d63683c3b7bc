"""Worker processes that run functions on request, can be killed and replaced, and die with their parent.

The parent starts a fork server, which does the slow set-up once. Each worker is a fork of the server, so it starts in
milliseconds and shares the server's memory. The fork server of `multiprocessing` would not do, since it imports the
user's main script again.

The parent asks the server over a control socket to fork or to kill a worker. It sends calls straight to the worker,
as pickles, over a socket of that worker's own. They are cloudpickle's, since a kernel's argument may be of a class
that the user's main script defines.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import queue
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

import cloudpickle

T = TypeVar("T")

# This variable is set in the environment of the server and its workers.
_WORKER_VARIABLE = "COOPBENCH_WORKER"
_SET_UP_TIMEOUT_S = 300
_MAX_SET_UP_BYTES = 1 << 16
# After the set-up, each control message is one decimal number. A request to fork also carries a socket.
_MAX_MESSAGE_BYTES = 32
_FORK_REQUEST = 0
# From <linux/prctl.h>: asks for a signal when the parent process ends.
_PR_SET_PDEATHSIG = 1


class WorkerError(RuntimeError):
    """The function raised, or the worker died or ran out of time."""


class ClosedError(RuntimeError):
    """The workers have been shut down, so the call's failure says nothing about its function."""


def is_worker_process() -> bool:
    return bool(os.environ.get(_WORKER_VARIABLE))


class ForkServer:
    """Runs `set_up(*args)` in a new process, and forks workers from it. A server that dies is started again.

    `set_up` must not create a CUDA context, since a fork cannot use its parent's.
    """

    def __init__(
        self, set_up: Callable[..., object], *args: object, environment: Mapping[str, str] | None = None
    ) -> None:
        self._pickled_set_up = pickle.dumps((set_up, args))
        self._extra_environment = dict(environment or {})
        self._lock = threading.Lock()
        self._is_closed = False
        # The parent's ends of its workers' sockets.
        self._channels: set[socket.socket] = set()
        self._start()

    def fork(self) -> tuple[int, socket.socket]:
        """Start a worker, and give its process id and the socket on which it serves calls."""
        channel, worker_end = socket.socketpair()
        self._channels.add(channel)
        with worker_end, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._close_channel, channel)
            pid = self._request(_FORK_REQUEST, [worker_end.fileno()])
            if pid is None:
                raise WorkerError("the worker did not start")
            on_failure.pop_all()
        return pid, channel

    def reap(self, pid: int, channel: socket.socket) -> int | None:
        """Kill a worker, wait until it has gone, and give its exit status. None if the server had died too."""
        try:
            return self._request(pid)
        finally:
            self._close_channel(channel)

    def close(self) -> None:
        """Kill the server and all its workers."""
        self._is_closed = True
        self._kill()
        for channel in self._channels.copy():
            self._close_channel(channel)

    def _close_channel(self, channel: socket.socket) -> None:
        self._channels.discard(channel)
        channel.close()

    def _start(self) -> None:
        # Killed workers cannot delete their temporary files, such as precompiled headers, so those get one folder.
        self._temporary_folder = tempfile.mkdtemp(prefix="coopbench-worker-")
        self._control, server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(_SET_UP_TIMEOUT_S)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "TMPDIR": self._temporary_folder,
            "OMP_NUM_THREADS": "1",
            _WORKER_VARIABLE: "1",
            **self._extra_environment,
        }
        with server_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _run_server; _run_server()"],
                stdin=server_end.fileno(),
                env=environment,
                # In a session of their own, the server and its workers miss Ctrl-C, and can be killed as one group.
                start_new_session=True,
            )
        self._control.send(self._pickled_set_up)

    def _kill(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._control.close()
        shutil.rmtree(self._temporary_folder, ignore_errors=True)

    def _request(self, number: int, descriptors: Sequence[int] = ()) -> int | None:
        """Send a control message, and give the reply. If the server has died, start another and give None."""
        with self._lock:
            try:
                socket.send_fds(self._control, [b"%d" % number], descriptors)
                return int(self._control.recv(_MAX_MESSAGE_BYTES))
            except (OSError, ValueError):
                if self._is_closed:
                    raise ClosedError from None
                self._kill()
                self._start()
                return None


class Worker:
    """The parent's handle on a worker, for one call at a time. The first call, or one after a death, forks it."""

    def __init__(self, fork_server: ForkServer) -> None:
        self._fork_server = fork_server
        self._channel: socket.socket | None = None
        self._pid = 0
        self._is_interrupted = False

    def call(self, function: Callable[..., T], *args: object, timeout: float) -> T:
        """Run the function in the worker. A worker that runs out of time is killed."""
        if self._is_interrupted:
            self.stop()
        channel = self._channel or self._start()
        try:
            channel.settimeout(timeout)
            with channel.makefile("rwb") as stream:
                cloudpickle.dump((function, args), stream, protocol=5)
                stream.flush()
                result: T
                error, result = pickle.load(stream)
        except TimeoutError:
            self.stop()
            raise WorkerError(f"the worker gave no answer in {timeout:.3g} s") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.stop()
            raise WorkerError(f"the worker died with status {status}") from None
        if error:
            raise WorkerError(error)
        return result

    def interrupt(self) -> None:
        """Make the call that another thread is waiting in fail at once."""
        if channel := self._channel:
            self._is_interrupted = True
            with contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)

    def stop(self) -> int | None:
        """Kill the process if there is one, and give its exit status."""
        channel = self._channel
        self._channel = None
        self._is_interrupted = False
        return None if channel is None else self._fork_server.reap(self._pid, channel)

    def _start(self) -> socket.socket:
        self._pid, channel = self._fork_server.fork()
        self._channel = channel
        return channel


class WorkerPool:
    """Workers that any threads may borrow. The one that was used last is lent first, since it is the warmest."""

    def __init__(self, fork_server: ForkServer, jobs: int) -> None:
        self.jobs = jobs
        self._fork_server = fork_server
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._busy: set[Worker] = set()
        for _ in range(jobs):
            self._idle.put(Worker(fork_server))

    @contextlib.contextmanager
    def idle_worker(self) -> Iterator[Worker]:
        worker = self._idle.get()
        self._busy.add(worker)
        try:
            yield worker
        finally:
            self._busy.remove(worker)
            self._idle.put(worker)

    def interrupt(self) -> None:
        """Cut short the calls that are under way."""
        for worker in self._busy.copy():
            worker.interrupt()

    def close(self) -> None:
        self._fork_server.close()


@contextlib.contextmanager
def meanwhile(function: Callable[..., object], *args: object) -> Iterator[None]:
    """For a server's set-up: run the function in a thread, of which nothing is left when the block ends."""
    thread = threading.Thread(target=function, args=args)
    thread.start()
    try:
        yield
    finally:
        thread.join()
        # Libraries clean up after a thread once `join` has returned. NVRTC holds a lock then, which a fork would keep.
        while Path(f"/proc/self/task/{thread.native_id}").exists():
            time.sleep(0.001)


def _run_server() -> None:
    """The server's main function. Its control socket is its standard input, which closes however the parent ends."""
    control = socket.socket(fileno=0)
    worker_pids: set[int] = set()
    try:
        # If the set-up fails, so will the workers' calls, and they can report why.
        with contextlib.suppress(Exception):
            set_up, args = pickle.loads(control.recv(_MAX_SET_UP_BYTES))
            set_up(*args)
        # Without this, a worker's garbage collection would touch, and so copy, all the pages that the set-up filled.
        gc.freeze()
        while True:
            message, descriptors, _, _ = socket.recv_fds(control, _MAX_MESSAGE_BYTES, 1)
            if not message:
                return
            number = int(message)
            if descriptors:
                reply = _fork_worker(descriptors[0])
                worker_pids.add(reply)
            elif number in worker_pids:
                worker_pids.remove(number)
                reply = _kill_worker(number)
            else:
                # The worker was a fork of an earlier server, and died with it.
                reply = number
            control.send(b"%d" % reply)
    finally:
        shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


def _fork_worker(channel_descriptor: int) -> int:
    pid = os.fork()
    if pid == 0:
        # The worker lets go of the control socket, so that the parent sees it close if the server dies.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _run_worker(socket.socket(fileno=channel_descriptor))
    os.close(channel_descriptor)
    return pid


def _kill_worker(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    _, wait_status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


def _run_worker(channel: socket.socket) -> NoReturn:
    """A worker's main function. It answers each call with a pair: an error message or None, and the result."""
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # What a worker prints goes to standard error, since the parent's standard output may be a table or JSON.
        os.dup2(2, 1)
        stream = channel.makefile("rwb")
        while True:
            function, args = pickle.load(stream)
            try:
                reply = cloudpickle.dumps((None, function(*args)))
            except Exception as error:
                reply = pickle.dumps((f"{type(error).__name__}: {error}", None))
            # The arguments may be large arrays, which should not stay in memory until the next call.
            del function, args
            stream.write(reply)
            stream.flush()
    finally:
        os._exit(1)
