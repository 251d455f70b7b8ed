"""Asks Linux whether pages of this process have been written, which reads none of their data.

A page is write-protected through userfaultfd in its asynchronous mode, where the kernel lifts the protection
at the first write and the writer notices nothing. PAGEMAP_SCAN then finds such pages. Both need Linux 6.7.
"""

import ctypes
import fcntl
import functools
import mmap
import os
import struct
from collections.abc import Iterable

# From <sys/syscall.h>, <linux/userfaultfd.h> and <linux/fs.h>.
SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}.get(os.uname().machine)
UFFD_USER_MODE_ONLY, UFFD_API = 1, 0xAA
UFFD_FEATURE_WP_UNPOPULATED, UFFD_FEATURE_WP_ASYNC = 1 << 13, 1 << 15
UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
UFFDIO_REGISTER_MODE_WP, UFFDIO_WRITEPROTECT_MODE_WP = 2, 1
PAGEMAP_SCAN, PM_SCAN_CHECK_WPASYNC, PAGE_IS_WRITTEN = 0xC0606610, 2, 2

FEWEST_PAGES = 8  # comparing fewer is as quick as asking

# A scan must have somewhere to put the range that it finds. Nothing reads that.
_found = (ctypes.c_uint64 * 3)()


def record(*fields: int) -> bytearray:
    """The argument of an ioctl."""
    return bytearray(struct.pack(f"{len(fields)}Q", *fields))


@functools.cache
def descriptors() -> tuple[int, int] | None:
    """The userfaultfd and the page map, or None if the kernel is too old or a sandbox forbids them."""
    if SYS_USERFAULTFD is None:
        return None
    faults = ctypes.CDLL(None).syscall(SYS_USERFAULTFD, os.O_CLOEXEC | UFFD_USER_MODE_ONLY)
    if faults < 0:
        return None
    features = UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED
    try:
        fcntl.ioctl(faults, UFFDIO_API, record(UFFD_API, features, 0))
        return faults, os.open("/proc/self/pagemap", os.O_RDONLY)
    except OSError:
        os.close(faults)
        return None


# A child's copies of the descriptors would still describe its parent's memory.
os.register_at_fork(after_in_child=descriptors.cache_clear)


class Pages:
    """The whole pages within a range of addresses."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        # struct pm_scan_arg. The scan fails if a page is no longer registered, and stops at a written one.
        self.scan = record(
            *(96, PM_SCAN_CHECK_WPASYNC, self.start, self.end, 0),
            *(ctypes.addressof(_found), 1, 1),
            *(0, PAGE_IS_WRITTEN, 0, PAGE_IS_WRITTEN),
        )

    def protect(self) -> bool:
        """Forgets earlier writes. False if later ones would not be seen."""
        size = self.end - self.start
        if size < FEWEST_PAGES * mmap.PAGESIZE or (opened := descriptors()) is None:
            return False
        try:
            fcntl.ioctl(opened[0], UFFDIO_REGISTER, record(self.start, size, UFFDIO_REGISTER_MODE_WP, 0))
            fcntl.ioctl(opened[0], UFFDIO_WRITEPROTECT, record(self.start, size, UFFDIO_WRITEPROTECT_MODE_WP))
        except OSError:
            return False
        return not any_written([self])


def any_written(protected: Iterable[Pages]) -> bool:
    """Whether any has been written since it was protected. True also if the kernel can no longer tell."""
    try:
        opened = descriptors()
        return any(opened is None or fcntl.ioctl(opened[1], PAGEMAP_SCAN, one.scan) for one in protected)
    except OSError:
        return True
