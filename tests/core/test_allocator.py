import subprocess
import sys

# Freeing the first block raises glibc's dynamic threshold. The last block prevents trimming the heap.
SCRIPT = """
import resource
from notify.core import allocator

def get_resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()

allocator.configure_allocator()
size = 10 * 2**20
block = b"x" * 2 * size
del block
initial_bytes = get_resident_bytes()
blocks = [b"x" * size for _ in range(9)]
del blocks[:-1]
print(round((get_resident_bytes() - initial_bytes) / size))
"""


def test_freed_large_blocks_are_returned_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT])) == 1
