"""Tunes glibc's allocator for few page faults and constant memory. Other C libraries are left."""

import ctypes

from aed_daemon.protocol.messages import Health, Message

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
# A new page costs more than the work that is done on it, so the arrays of all but the longest
# events reuse the heap. The dynamic threshold would move those into the heap as well.
MMAP_THRESHOLD_BYTES, TRIM_THRESHOLD_BYTES = 8 << 20, 24 << 20
TRIM_INTERVAL_HEALTH_COUNT = 20

_libc = ctypes.CDLL(None)


def configure_allocator() -> None:
    """Call before any thread starts, so that all threads share one heap's free space."""
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


def trim_heap_periodically(message: Message, _decision: object) -> None:
    """A message observer. glibc by itself never returns the free pages inside its heap."""
    is_due = isinstance(message, Health) and message.seq % TRIM_INTERVAL_HEALTH_COUNT == 0
    if is_due and (malloc_trim := getattr(_libc, "malloc_trim", None)):
        malloc_trim(ctypes.c_size_t(0))
