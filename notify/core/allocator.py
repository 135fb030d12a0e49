"""Configures glibc's allocator, so that a process returns the memory of large messages to the system."""

import ctypes

MMAP_THRESHOLD_BYTES = 4 * 2**20

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_libc = ctypes.CDLL(None)


def configure_allocator() -> None:
    """Use one arena, and mmap for blocks of at least MMAP_THRESHOLD_BYTES. Do nothing without `mallopt`.

    glibc otherwise raises the threshold up to 32 MB, and keeps freed blocks in an arena for each thread.
    Python's threads rarely allocate at the same time, so they gain nothing from separate arenas.
    """
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD_BYTES)  # glibc's own ratio; the default is 128 KB


def release_free_memory() -> None:
    """Return the free pages between allocated blocks to the system. Do nothing without `malloc_trim`."""
    if malloc_trim := getattr(_libc, "malloc_trim", None):
        malloc_trim(0)
