"""Stop isl when it runs for too long, which a count of its operations does not ensure.

An operation is one pivot, and where coefficients grow a pivot can take arbitrarily long. isl holds the
GIL meanwhile, so no Python code can step in, not even for Ctrl-C. A POSIX timer can: it calls
`isl_ctx_abort` from a thread of its own. A Python thread keeps putting that timer off, which it can do
only between isl calls. So the timer fires once a single call has used `CALL_SECONDS` of CPU time.

Where the C library has no such timers, as on macOS, or islpy's context cannot be found, only
operations are counted.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import islpy as isl

CALL_SECONDS = 2
_HEARTBEAT_SECONDS = 0.2
_SIGEV_THREAD = 2
_CONTEXT_BYTES = 1024  # More than `struct isl_ctx` has.
_PROBES = [0x5CA1AB1E, 0x7E57ED, 0]


class _SignalEvent(ctypes.Structure):
    """`struct sigevent` on Linux."""

    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("rest", ctypes.c_byte * 48),
    )


@cache
def _abort_event() -> tuple[ctypes.PyDLL, _SignalEvent] | None:
    """The library with the timers, and the event that aborts islpy's context."""
    try:
        timers, library = ctypes.PyDLL("librt.so.1"), ctypes.PyDLL(isl._isl.__file__)
    except OSError:
        return None
    # islpy does not give out the C pointer. It is the only member of the wrapper, and so its last word.
    end = id(isl.DEFAULT_CONTEXT) + isl.Context.__basicsize__
    word = ctypes.c_size_t.from_address(end - ctypes.sizeof(ctypes.c_size_t)).value
    if not _is_context(library, word):
        return None
    return timers, _SignalEvent(word, 0, _SIGEV_THREAD, ctypes.cast(library.isl_ctx_abort, ctypes.c_void_p))


def _is_context(library: ctypes.PyDLL, address: int) -> bool:
    """Whether `address` is that of islpy's context: limits that are set through islpy can be read there.

    This writes nothing to the address, and leaves the context without a limit on its operations.
    """
    if not _is_readable(address, _CONTEXT_BYTES) or not hasattr(library, "isl_ctx_get_max_operations"):
        return False
    read_limit = ctypes.PYFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p)(("isl_ctx_get_max_operations", library))
    found = []
    for limit in _PROBES:
        isl.DEFAULT_CONTEXT.set_max_operations(limit)
        found.append(read_limit(address))
    return found == _PROBES


def _is_readable(address: int, size: int) -> bool:
    """Ask the kernel to copy the bytes, which fails with an error where reading them would crash."""
    ends = os.pipe()
    try:
        return bool(address) and os.write(ends[1], (ctypes.c_char * size).from_address(address)) == size
    except OSError:
        return False
    finally:
        for end in ends:
            os.close(end)


@contextmanager
def watchdog(seconds: float, call_seconds: int = CALL_SECONDS) -> Iterator[None]:
    """Abort isl after one long call, or soon after the block has used `seconds` of this thread's CPU time.

    The caller must set its limit on operations within the block, and `resume` the context afterwards.
    """
    found, timer = _abort_event(), ctypes.c_void_p()
    if not found or found[0].timer_create(
        time.CLOCK_THREAD_CPUTIME_ID, ctypes.byref(found[1]), ctypes.byref(timer)
    ):
        yield
        return
    timers, done = found[0], threading.Event()
    clock = time.pthread_getcpuclockid(threading.get_ident())
    deadline = time.clock_gettime(clock) + seconds

    def put_off() -> None:
        timers.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 0, call_seconds, 0), None)

    def keep_putting_off() -> None:
        while not done.wait(_HEARTBEAT_SECONDS) and time.clock_gettime(clock) < deadline:
            put_off()

    heartbeat = threading.Thread(target=keep_putting_off, daemon=True)
    try:
        put_off()
        heartbeat.start()
        yield
    finally:
        done.set()
        if heartbeat.is_alive():
            heartbeat.join()
        timers.timer_delete(timer)
