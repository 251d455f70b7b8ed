"""Ctrl-C stops long work, and leaves the engine usable. Each piece of work here would take minutes."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

import outpace
from small_models import FLOAT, long_loop, model_of, noise

X = noise(1024, 1024)


@contextmanager
def interrupted(at_once=True):
    """Gives what starts the timer, if that is not to happen at once."""
    main = threading.main_thread().ident
    timer = threading.Timer(0.1, signal.pthread_kill, [main, signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            if at_once:
                timer.start()
            yield timer.start
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    for thread in threading.enumerate():
        if thread.name == "outpace-build" and thread.is_alive():
            thread.join()  # as the interpreter would before it exits


def test_a_long_loop(device):
    engine = outpace.compile(long_loop(), device=device, precision="fp32", tune=False)
    with interrupted():
        engine(1_000_000, X)
    assert_allclose(engine(1, X[:4, :4])[0], np.tanh(X[:4, :4] @ X[:4, :4]), atol=1e-5)


def test_a_plan_of_many_steps(cpu_back_end):
    nodes = []
    for step in range(200):
        nodes.append(helper.make_node("MatMul", [f"x{step}"] * 2, [f"product{step}"]))
        nodes.append(helper.make_node("Softmax", [f"product{step}"], [f"x{step + 1}"]))
    model = model_of(nodes, [("x0", FLOAT, ["n", "n"])], [("x200", FLOAT, None)])
    engine = outpace.compile(model, device="cpu", shapes=(4096, 4096), threads=1)
    with interrupted():
        engine(np.ones((4096, 4096), np.float32))
    assert_allclose(engine(np.ones((2, 2), np.float32))[0], 0.5)


def test_one_long_step(cpu_back_end):
    nodes = [helper.make_node("MatMul", ["x", "x"], ["y"])]
    ports = [[(name, TensorProto.INT64, ["n", "n"])] for name in "xy"]
    engine = outpace.compile(model_of(nodes, *ports), device="cpu", threads=2)
    with interrupted():
        engine(np.zeros((8192, 8192), np.int64))
    assert engine([[3]])[0] == 9


def slow_to_fold():
    """Squares a constant matrix that is as wide as the input, 300 times."""
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Expand", ["one", "shape"], ["c0"]),
        *(helper.make_node("MatMul", [f"c{step}"] * 2, [f"c{step + 1}"]) for step in range(300)),
        helper.make_node("Add", ["c300", "x"], ["y"]),
    ]
    return model_of(nodes, [("x", FLOAT, ["n", "n"])], [("y", FLOAT, None)], {"one": np.float32(1)})


def test_planning_on_first_use(device):
    engine = outpace.compile(slow_to_fold(), device=device)
    with interrupted():
        engine(X)
    assert engine.counters.plans_built == 0
    assert engine([[2.0]])[0] == 3


def test_a_build_stops_between_its_reports(device):
    phases = []
    with interrupted():
        outpace.compile(
            slow_to_fold(), device=device, shapes=X.shape, progress=lambda *now: phases.append(now[0])
        )
    assert "planning" not in phases


def test_the_precision_check(device):
    try:
        outpace.compile(long_loop(), device=device, precision="bf16", check=False)
    except outpace.Error as error:
        pytest.skip(str(error))
    with interrupted(at_once=False) as start_timer:
        outpace.compile(
            long_loop(),
            device=device,
            precision="bf16",
            tune=False,
            samples=[(1_000_000, X)],
            progress=lambda phase, *_: phase == "checking" and start_timer(),
        )
