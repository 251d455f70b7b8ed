"""Many threads on one engine, and many engines in one process."""

import ctypes
import gc
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import outpace
from small_models import Foreign, network, noise, scaled_count

THREADS = 8
SHAPES = [(1, 3, 8, 8), (2, 3, 8, 8), (1, 3, 13, 9), (3, 3, 16, 16), (5, 3, 4, 6)]


def count_calls_that_differ(call, inputs, calls):
    """`call` gives bytes. Those of one thread are the measure."""
    expected = [call(x) for x in inputs]
    assert len(set(expected)) == len(inputs)

    def work(seed):
        choices = random.Random(seed).choices(range(len(inputs)), k=calls // THREADS)
        return sum(call(inputs[choice]) != expected[choice] for choice in choices)

    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(work, range(THREADS)))


@pytest.fixture
def engine(device):
    return outpace.compile(network(), device=device, threads=1, shapes=SHAPES[:2], tune=False)


@pytest.fixture
def images():
    return [noise(*shape, seed=seed) for shape in SHAPES for seed in range(3)]


def test_eight_threads_give_the_bits_of_one(engine, images):
    def call(image):
        return b"".join(output.tobytes() for output in engine(image))

    assert count_calls_that_differ(call, images, scaled_count(10_000)) == 0


def test_eight_threads_on_streams_of_their_own_give_the_bits_of_one(engine, images, device, torch):
    tensors = [torch.from_numpy(image).to(device) for image in images]
    library = getattr(torch, device)
    library.synchronize()

    def call(image):
        with library.stream(library.Stream()):
            return b"".join(output.cpu().numpy().tobytes() for output in engine(image))

    assert count_calls_that_differ(call, tensors, scaled_count(10_000 if device == "cuda" else 1000)) == 0


def host_bytes_in_use():
    """What malloc has handed out, and what is resident, which also counts mappings."""
    gc.collect()
    library = ctypes.CDLL(None)

    class Statistics(ctypes.Structure):
        _fields_ = (("numbers", ctypes.c_size_t * 10),)

    library.mallinfo2.restype = Statistics
    library.malloc_trim(0)
    mapped, allocated = library.mallinfo2().numbers[4:8:3]
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([mapped + allocated, resident_pages * 4096])


def test_200_engines_leak_no_memory(device, request):
    model, image = network(channels=256).SerializeToString(), noise(1, 3, 24, 24)
    inputs = [image]
    if device == "cuda":
        torch = request.getfixturevalue("torch")
        inputs.append(Foreign(torch.from_numpy(image).cuda()))

    def use_engines(count):
        for _ in range(count):
            engine = outpace.compile(model, device=device, threads=1, shapes=image.shape, tune=False)
            for x in inputs:
                engine(x)
        del engine
        return host_bytes_in_use(), -torch.cuda.mem_get_info()[0] if device == "cuda" else 0

    host_before, device_before = use_engines(10)
    host_after, device_after = use_engines(200)
    # An engine holds 260 KiB of weights and its run 580 KiB of features, so 200 would leave 50 MiB or more.
    allocated, resident = host_after - host_before
    assert allocated < 1 << 20
    assert resident < 16 << 20
    assert device_after - device_before < 4 << 20


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_keeps_its_cpu_threads(cpu_back_end):
    engine, image = outpace.compile(network(), device="cpu", threads=2), noise(2, 3, 64, 64)
    expected = engine(image)[1]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(engine(image)[1], expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    np.testing.assert_array_equal(engine(image)[1], expected)
