"""Shows that a call does not wait for the GPU, however slow the machine is."""

import ctypes
import threading
from contextlib import contextmanager

PATIENCE_SECONDS = 20


@contextmanager
def held_stream(torch):
    """Work given to the current stream starts only after the block, or once a call in it has waited long."""
    released = torch.zeros(1, dtype=torch.int32, pin_memory=True)
    stream = torch.cuda.current_stream()
    wait_for_value = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2
    wait_for_value.argtypes = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint)
    assert wait_for_value(stream.cuda_stream, released.data_ptr(), 1, 0) == 0
    timer = threading.Timer(PATIENCE_SECONDS, released.numpy().fill, [1])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        released.numpy().fill(1)
        stream.synchronize()
