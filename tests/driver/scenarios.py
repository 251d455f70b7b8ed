"""What test_driver.py runs in processes of their own, on the mock driver or a real one."""

import contextlib
import ctypes
import functools
import gc
import itertools
import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import outpace
from small_models import with_custom_node

MIB = 1 << 20
OUT_OF_MEMORY, ILLEGAL_ADDRESS, NOT_SUPPORTED = 2, 700, 801
PER_THREAD_STREAM = 2

cuda = ctypes.CDLL("libcuda.so.1")
IS_MOCK = hasattr(cuda, "mock_fail")


# A real driver needs some room for itself.
ROOM_MIB = 4 if IS_MOCK else 64


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def failure_of(work, kind=outpace.DeviceError):
    try:
        work()
    except kind as error:
        return str(error)
    raise AssertionError("it did not fail")


def expect_close(actual, expected):
    assert actual.shape == expected.shape
    if not IS_MOCK:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def on_gpu(name, **options):
    return outpace.compile(f"{name}.onnx", **{"device": "cuda", "precision": "fp32", **options})


def expect_a_sum(engine, rows=2):
    a = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    expect_close(engine(a, a)[0], a + a)


@contextlib.contextmanager
def gpu_context():
    context = ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    yield
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))


def free_bytes():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    with gpu_context():
        assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value


@contextlib.contextmanager
def little_room():
    """Takes all of the GPU's memory but ROOM_MIB, with a plain allocation."""
    address, size = ctypes.c_uint64(), ctypes.c_size_t(free_bytes() - ROOM_MIB * MIB)
    with gpu_context():
        assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    try:
        yield
    finally:
        with gpu_context():
            cuda.cuMemFree_v2(address)


def too_large_a_shape():
    small, large = noise(40, 32), np.zeros((250_000, 32), np.float32)
    engine = on_gpu("best_pairs")
    for work in (lambda: engine(large), lambda: on_gpu("best_pairs", shapes=large.shape)):
        expect_close(engine(small)[0], (small @ small.T).max(1))
        needed = re.search(
            r"out of GPU memory: (\d+) MiB are needed for the inputs.* are free", failure_of(work)
        )
        assert 1 <= int(needed[1]) * MIB / (4 * len(large) ** 2) < 1.1
    expect_close(engine(small)[0], (small @ small.T).max(1))


def weights_that_do_not_fit():
    earlier = on_gpu("sum")
    expect_a_sum(earlier)
    with little_room():
        assert f"{2 * ROOM_MIB} MiB are needed for the weights" in failure_of(lambda: on_gpu("look_up"))
        expect_a_sum(earlier)
    expect_close(on_gpu("look_up")(np.array([3, 2000]))[0][:, -1], np.array([3, 2000]))


def a_trial_that_does_not_fit():
    x = np.zeros((1024 * ROOM_MIB, 256), np.float32)
    ballast = contextlib.ExitStack()

    def fill_while_tuning(phase, done, total):
        if (phase, done) == ("compiling", total):
            ballast.enter_context(little_room())
        if (phase, done) == ("tuning", total):
            ballast.close()

    engine = on_gpu("softmax", shapes=x.shape, cache="empty", progress=fill_while_tuning)
    (note,) = engine.notes
    assert re.search(f"were not tuned.*{2 * ROOM_MIB + 1} MiB are needed for a trial", note)
    expect_close(engine(x)[0][:, 0], np.full(len(x), 1 / 256))
    again = on_gpu("softmax", shapes=x.shape, cache="empty")
    assert (again.notes, again.counters.steps_tuned) == ((), 1)


def memory_grows_without_its_margin():
    engine = on_gpu("sum")
    rows = 2 * ROOM_MIB * MIB // 12  # four such tensors, whose margin is a quarter
    expect_a_sum(engine, rows)
    with little_room():
        expect_a_sum(engine, rows + 1024)


def each_allocation_fails_in_turn():
    on_gpu("softmax", shapes=(4, 256)).save("softmax.engine")
    cases = [("softmax.engine", [noise(4, 256), noise(9, 256)]), ("nonzero.onnx", [noise(4)])]
    functions = [
        "cuMemAlloc",
        "cuMemHostAlloc",
        "cuMemAllocFromPoolAsync",
        "cuMemPoolCreate",
        "cuStreamCreate",
    ]
    functions += ["cuEventCreate", "cuModuleLoadData", "cuGraphInstantiateWithFlags", "cuGraphUpload"]
    gc.collect()
    free, reached = free_bytes(), set()
    for function, (model, inputs) in itertools.product(functions, cases):
        for calls_before in itertools.count():
            cuda.mock_fail(function.encode(), calls_before, OUT_OF_MEMORY)
            engine = None
            try:
                engine = outpace.compile(model, device="cuda")
                for x in inputs:
                    engine(x)
            except outpace.DeviceError as error:
                assert re.match("out of (GPU|pinned host) memory: .*MiB", str(error)), error
                reached.add(function)
            finished = cuda.mock_cancel_failures()
            for x in inputs if engine else []:
                engine(x)
            del engine
            assert free_bytes() == free, (function, calls_before)
            if finished:
                break
    assert reached == set(functions), reached


def a_driver_without_pools():
    cuda.mock_fail(b"cuMemPoolCreate", 0, NOT_SUPPORTED)
    cuda.mock_fail(b"cuMemAllocFromPoolAsync", 0, NOT_SUPPORTED)
    free = free_bytes()
    assert on_gpu("nonzero")(noise(4))[0].shape == (1, 0)
    assert free_bytes() == free


def a_fatal_fault():
    engine = on_gpu("sum")
    expect_a_sum(engine)
    cuda.mock_fail(b"cuStreamSynchronize", 0, ILLEGAL_ADDRESS)
    assert "so restart it" in failure_of(lambda: expect_a_sum(engine))


def a_fork():
    engine = on_gpu("sum")
    expect_a_sum(engine)
    if os.fork() == 0:
        for work in (lambda: expect_a_sum(engine), lambda: on_gpu("sum")):
            assert "'spawn'" in failure_of(work)
        del engine
        os._exit(0)
    assert os.wait()[1] == 0
    expect_a_sum(engine)


def a_spoiled_recording():
    x = noise(4, 8)
    assert "keeps waiting for the whole GPU" in failure_of(
        lambda: on_gpu("always_waits", plugins="./plugin.so")
    )
    engine = on_gpu("waits_once", plugins="./plugin.so")
    assert not [note for note in engine.notes if "overlap" in note or "branches" in note]
    expect_close(engine(x)[0], np.maximum(x, 0) + x)


def targets_share_no_results():
    def phases_for(target):
        os.environ["OUTPACE_TARGET"], phases = target, set()
        shapes = {"a": (5, 3), "b": (5, 3)}
        expect_a_sum(
            on_gpu("sum", shapes=shapes, precision="fp16", progress=lambda phase, *_: phases.add(phase)), 5
        )
        return phases

    assert "checking" in phases_for("t4")
    assert "checking" in phases_for("a100")
    assert "checking" not in phases_for("t4")


def shared_outputs_die_during_recordings():
    import torch

    from small_models import Foreign

    engine, done = on_gpu("sum"), threading.Event()

    def share_and_drop():
        x = torch.ones(2, 3, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            while not done.is_set():
                assert torch.from_dlpack(engine(Foreign(x), Foreign(x))[0]).sum().item() == 12

    with ThreadPoolExecutor(1) as pool:
        sharing = pool.submit(share_and_drop)
        try:
            for rows in range(3, 300):
                expect_a_sum(engine, rows)
        finally:
            done.set()
        sharing.result()


def pytorch_records_meanwhile():
    import torch

    engine, x = on_gpu("sum"), torch.ones(2, 3, device="cuda")
    engine(x + x, x)
    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        doubled = x + x
        pool.submit(expect_a_sum, engine, 100_000).result()
        assert "being captured" in failure_of(lambda: engine(x, x), outpace.BadInputError)
    graph.replay()
    assert doubled.sum().item() == 12


def on_mock_gpu(array):
    """The mock reads no memory, so an array of the host will do once its DLPack record names the GPU."""

    class Disguised:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **_):
            capsule = array.__dlpack__()
            pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
            pointer_in.argtypes, pointer_in.restype = (ctypes.py_object, ctypes.c_char_p), ctypes.c_void_p
            ctypes.c_int32.from_address(pointer_in(capsule, b"dltensor") + 8).value = 2
            return capsule

    return Disguised()


def in_new_thread(work):
    """Its thread's id is likely that of the last one, which is gone."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def streams_are_ordered_across_threads():
    engine, x = on_gpu("softmax", shapes=(4, 256), tune=False), on_mock_gpu(noise(4, 256))

    def call(stream=PER_THREAD_STREAM):
        return engine.run([x], stream=stream)[0]

    def is_exported_in_order(output, stream):
        output.__dlpack__(stream=stream)
        return cuda.mock_stream_follows_last_launch(ctypes.c_void_p(stream))

    for stream in (PER_THREAD_STREAM, 1):
        output = in_new_thread(call)
        assert in_new_thread(functools.partial(is_exported_in_order, output, stream))

    output = in_new_thread(call)
    assert not cuda.mock_host_follows_last_launch()
    engine.wait()
    assert cuda.mock_host_follows_last_launch()

    output = in_new_thread(call)
    del output
    assert cuda.mock_last_release_follows_last_launch()

    # Within its own thread, and between the legacy stream's two handles, nothing waits for the whole GPU.
    cuda.mock_fail(b"cuCtxSynchronize", 0, NOT_SUPPORTED)
    assert is_exported_in_order(call(), PER_THREAD_STREAM) and is_exported_in_order(call(0), 1)
    assert cuda.mock_cancel_failures()

    stream = ctypes.c_void_p()
    assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
    call(stream.value)
    cuda.cuStreamDestroy_v2(stream)
    engine.wait()
    assert cuda.mock_host_follows_last_launch()
    call()


def a_failed_call_leaves_nothing_in_its_stream():
    class Stream:
        def __init__(self):
            handle = ctypes.c_void_p()
            assert cuda.cuStreamCreate(ctypes.byref(handle), 1) == 0
            self.ptr = handle.value

        def __del__(self):
            cuda.cuStreamDestroy_v2(ctypes.c_void_p(self.ptr))

    engine, x = on_gpu("sum", tune=False), noise(2, 3)
    inputs = [on_mock_gpu(x), x]  # one on the host makes the call wait
    engine.run(inputs, stream=Stream())
    cuda.mock_fail(b"cuEventSynchronize", 0, NOT_SUPPORTED)
    cuda.mock_fail(b"cuStreamSynchronize", 0, NOT_SUPPORTED)
    failure_of(lambda: engine.run(inputs, stream=Stream()))
    cuda.mock_cancel_failures()
    gc.collect()
    expect_a_sum(engine)  # the mock aborts if a destroyed stream is used


def a_wait_covers_a_context_in_other_hands():
    entered, may_leave = threading.Event(), threading.Event()

    def infer(x):
        if x.shape == (2, 2):
            entered.set()
            assert may_leave.wait(60)
            raise ValueError("so that this call launches nothing")
        return x

    operator = outpace.Operator("com.example", "Slow", infer=infer, cuda=lambda *_: None)
    engine = outpace.compile(with_custom_node("Slow"), device="cuda", tune=False, operators=[operator])
    output = engine.run([on_mock_gpu(noise(4, 8))], stream=PER_THREAD_STREAM)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(engine, noise(2, 2))
        assert entered.wait(60)
        assert not cuda.mock_host_follows_last_launch()
        threading.Timer(0.1, may_leave.set).start()
        engine.wait()
        assert cuda.mock_host_follows_last_launch()
    del output


def compiling_leaves_signals_alone():
    def handlers_and_flags():
        actions = [ctypes.create_string_buffer(152) for _ in range(2)]  # each a struct sigaction
        for number, action in zip((signal.SIGINT, signal.SIGTERM), actions, strict=True):
            assert ctypes.CDLL(None).sigaction(number, None, action) == 0
        return [(action[:8], action[136:140]) for action in actions]

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    before = handlers_and_flags()
    assert on_gpu("sum", shapes={"a": (2, 3)}, cache=False, tune=False).counters.kernels_compiled > 0
    assert handlers_and_flags() == before


def provider_options():
    def session(*providers, **options):
        return outpace.InferenceSession("sum.onnx", providers=providers, check=False, **options)

    cuda_name, tensorrt = "CUDAExecutionProvider", "TensorrtExecutionProvider"
    assert session(cuda_name).engine.precision == "tf32"
    for off in (0, "0", False, "False"):
        assert session((cuda_name, {"use_tf32": off})).engine.precision == "fp32"
    for one, precision in [
        (session(cuda_name, provider_options=[{"use_tf32": "0", "gpu_mem_limit": 9}]), "fp32"),
        (session(tensorrt, (cuda_name, {"use_tf32": 0})), "fp32"),
        (session((cuda_name, {"use_tf32": 0}), device="cuda"), "fp32"),
        (session((cuda_name, {"use_tf32": 0}), precision="bf16"), "bf16"),
        (session((tensorrt, {"trt_fp16_enable": True, "trt_int8_enable": False})), "fp16"),
        (session(cuda_name, (tensorrt, {"trt_fp16_enable": True})), "tf32"),
    ]:
        assert one.engine.precision == precision
    for name in ("trt_int8_enable", "use_tf_32"):
        assert name in failure_of(functools.partial(session, (tensorrt, {name: 1})), outpace.UnsupportedError)
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    assert session(cuda_name).engine.precision == "fp32"
    if IS_MOCK:
        x = on_mock_gpu(noise(2, 3))
        session((cuda_name, {"user_compute_stream": "1000000"})).run(None, {"a": x, "b": x})
        assert cuda.mock_stream_follows_last_launch(ctypes.c_void_p(1_000_000))


def a_product_of_very_many_matrices():
    a, b = noise(70_000, 8, 32), noise(70_000, 32, 8)
    engine = on_gpu("many_products", tune=False)
    assert engine.notes == ()
    expect_close(engine(a, b)[0], a @ b)


if __name__ == "__main__":
    assert cuda.cuInit(0) == 0
    globals()[sys.argv[1]]()
