"""A module whose results depend on earlier calls is refused, unlike one with only tables and notes."""

import dataclasses
import datetime
import functools
import itertools
import queue
import random
import secrets
import threading
import time
import types

import numpy as np
import pytest

import outpace
from torch_functions import as_module, compile_function

pytestmark = pytest.mark.usefixtures("exporter", "cpu_back_end")


@pytest.fixture
def keeping(torch):
    """Makes a module of a function of `self` and `x`."""

    class Keeping(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function, self.kept, self.calls, self.history = function, None, 0, []
            self.record = types.SimpleNamespace(calls=0, total=torch.zeros(2), counts=np.zeros(1))
            self.plain = torch.zeros(2)
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.function(self, x)

    return Keeping


def assert_untouched(module):
    assert (module.kept, module.calls, module.history, module.record.calls) == (None, 0, [], 0)
    assert not any(
        one.any() for one in (module.total, module.plain, module.record.total, module.record.counts)
    )
    assert not hasattr(module, "table")


def first_frame(self, x):
    if self.kept is None:
        self.kept = x.clone()
    return x - self.kept


def last_tokens(self, x):
    before, self.kept = self.kept, x.long()
    return x if before is None else 2 * x - before


def random_table(self, x):
    if self.kept is None:
        self.kept = x.new_full((2,), 0.5).bernoulli()
    return x + self.kept


def late_counter(self, x):
    self.calls += 1
    return x * 2 if self.calls % 100 == 0 else x + 1


def long_history(self, x):
    self.history.append(1)
    return x * 2 if len(self.history) > 50 else x + 1


def nested_counter(self, x):
    self.record.calls += 1
    return x * self.record.calls


def array_counter(self, x):
    self.record.counts += 1
    return x * int(self.record.counts[0] // 9)


def assigned_data(self, x):
    self.total.data = self.total + x
    return x + self.total


def written_data(self, x):
    self.total.data.add_(x)
    return x + self.total


def plain_total(self, x):
    return x + self.plain.add_(x)


def nested_total(self, x):
    return x + self.record.total.add_(x)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (first_frame, "kept"),
        (last_tokens, "kept"),
        (random_table, "kept"),
        (late_counter, "calls"),
        (long_history, "history"),
        (nested_counter, "record.calls"),
        (array_counter, "record.counts"),
        (assigned_data, "total"),
        (written_data, None),
        (plain_total, None),
        (nested_total, None),
    ],
)
def test_state_is_refused(torch, keeping, function, name):
    module = keeping(function)
    with pytest.raises(outpace.UnsupportedError, match=f"changes {name}" if name else "cannot export"):
        outpace.compile(module, torch.tensor([0, 0] if function is last_tokens else [0.0, 0.0]), check=False)
    assert_untouched(module)


def test_a_weight_that_an_op_changes_is_refused(torch):
    with pytest.raises(outpace.UnsupportedError, match="changes weight as it runs"):
        outpace.compile(torch.nn.Embedding(3, 2, max_norm=1), torch.tensor([0, 1]))


def test_tables_and_notes_are_no_state(torch, keeping):
    def function(self, x):
        if not hasattr(self, "table"):
            self.table = torch.arange(2).to(x) + x.new_zeros(2)
            self.helper = types.SimpleNamespace(scale=1, name="one")
        self.calls += 1
        self.kept = {"last": x * 2, "shape": x.shape}
        self.history.append(x + self.table)
        return self.history[-1] * self.helper.scale

    module, x = keeping(function), torch.zeros(3, 2)
    engine = outpace.compile(module, x, dynamic_axes={"x": [0]})
    assert engine(x[:1] + 1)[0].tolist() == [[1, 2]]
    assert_untouched(module)


def test_a_module_with_a_condition_still_runs_afterwards(torch, keeping):
    def function(self, x):
        self.kept = x
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))

    module, x = keeping(function), torch.ones(2)
    torch.testing.assert_close(outpace.compile(module, x)(-x), (module(-x),))


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: np.zeros(100_000), lambda kept: np.add(kept, 1, out=kept)[-1]),
        (queue.Queue, lambda kept: kept.put(1) or kept.qsize()),
        (threading.local, lambda kept: setattr(kept, "n", getattr(kept, "n", 0) + 1) or kept.n),
    ],
)
def test_state_in_a_large_array_or_a_standard_container_is_refused(torch, keeping, make, count):
    module = keeping(lambda self, x: x if count(self.kept) < 100 else -x)
    module.kept = make()
    with pytest.raises(outpace.UnsupportedError, match="changes kept"):
        outpace.compile(module, torch.ones(2), check=False)
    assert count(module.kept) == 1


def importing_a_clock():
    return __import__("time").monotonic()


@pytest.mark.parametrize(
    "read",
    [
        lambda: time.time(),
        lambda: time.localtime().tm_year,
        lambda: datetime.datetime.now().year,
        lambda clock=time.perf_counter: clock(),
        importing_a_clock,
    ],
)
def test_a_module_may_print_the_time_but_not_depend_on_it(torch, read):
    x = torch.ones(2)
    for function in (lambda x: x if read() > 0 else -x, lambda x: x * read()):
        with pytest.raises(outpace.UnsupportedError, match="depends on the clock"):
            compile_function(torch, function, x, check=False)
    timed = compile_function(torch, lambda x: print(f"{1e3 * (read() - read()):.1f}") or -x, x)
    assert timed(x)[0].tolist() == [-1, -1]


def test_pythons_random_numbers_are_refused_if_they_matter(torch):
    x = torch.ones(2)
    for function in (lambda x: x * random.random(), lambda x: x + torch.tensor(np.random.rand(2))):
        with pytest.raises(outpace.UnsupportedError, match="would repeat one draw"):
            compile_function(torch, function, x, check=False)
    assert compile_function(torch, lambda x: x if random.random() < 0 else -x, x)(x)[0].tolist() == [-1, -1]


RARE = 1e-9


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: random.uniform(0, 2),
        lambda: random.random() + 0,
        lambda: random.randrange(10**9),
        lambda draw=random.random: draw(),
        lambda: np.random.rand(),
        lambda: np.random.rand(2)[0],
        lambda: np.random.normal() + 9,
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: random.Random().random(),
        lambda: random.SystemRandom().random(),
        lambda: secrets.randbelow(10**9),
    ],
)
def test_a_rare_branch_on_a_draw_is_refused(torch, draw):
    with pytest.raises(outpace.UnsupportedError, match="would repeat one draw"):
        compile_function(torch, lambda x: x if draw() < RARE else -x, torch.ones(2), check=False)


@pytest.mark.parametrize("kind", [random.Random, np.random.RandomState, np.random.default_rng])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_generator_of_its_own_is_state(torch, keeping, kind, is_lazy):
    def function(self, x):
        self.kept = self.kept or kind(0)
        return x if self.kept.random() < RARE else -x

    module = keeping(function)
    module.kept = None if is_lazy else kind(0)
    with pytest.raises(outpace.UnsupportedError, match="changes kept as it runs"):
        outpace.compile(module, torch.ones(2), check=False)
    assert module.kept is None if is_lazy else module.kept.random() == kind(0).random()


def layer_drop(x, is_training=False):
    draw = np.random.uniform(0, 1)
    return x if (is_training and draw < 0.1) or not np.random.random() > 0 else -x


def seeded(x):
    np.random.seed(0)
    own = np.random.RandomState(3).rand()
    return x * np.random.rand() + np.random.default_rng(1).random() + random.Random(2).random() + own


@pytest.mark.parametrize("function", [layer_drop, seeded])
def test_draws_that_never_change_the_result_are_fine(torch, function):
    x = torch.ones(2)
    torch.testing.assert_close(compile_function(torch, function, x)(x), (function(x),))


@dataclasses.dataclass(slots=True)
class Slotted:
    calls: int = 0


class Shared:
    calls = 0

    @classmethod
    def count(cls):
        cls.calls += 1
        return cls.calls


CALLS, TABLE, SLOTTED, NUMBERS = 0, {"calls": 0}, Slotted(), itertools.count(1)
DEEP = functools.reduce(lambda inner, _: types.SimpleNamespace(inner=inner), range(4), 0)


def in_global():
    global CALLS
    CALLS += 1
    return CALLS


def in_new_global():
    global NEW
    try:
        NEW.append(1)
    except NameError:
        NEW = [1]
    return len(NEW)


def in_dictionary():
    TABLE["calls"] += 1
    return TABLE["calls"]


def in_slot():
    SLOTTED.calls += 1
    return SLOTTED.calls


def in_deep_object():
    DEEP.inner.inner.inner.inner += 1
    return DEEP.inner.inner.inner.inner


def in_default(calls=[]):  # noqa: B006
    calls.append(1)
    return len(calls)


def in_function():
    in_function.calls = getattr(in_function, "calls", 0) + 1
    return in_function.calls


def in_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


@pytest.mark.parametrize(
    ("count", "name"),
    [
        (in_global, "CALLS"),
        (in_new_global, "NEW"),
        (in_dictionary, "TABLE.calls"),
        (in_slot, "SLOTTED.calls"),
        (in_deep_object, "DEEP.inner.inner.inner.inner"),
        (in_default, "__defaults__"),
        (in_function, "count.calls"),
        (in_closure(), "count.calls"),
        (functools.partial(Shared.count), "calls"),
        (lambda: next(NUMBERS), "NUMBERS"),
    ],
)
def test_state_outside_the_module_is_refused(torch, count, name):
    @torch.no_grad()
    def function(x):
        return x if count() % 1000 == 0 else -x

    with pytest.raises(outpace.UnsupportedError, match=f"changes .*{name}"):
        compile_function(torch, function, torch.ones(2), check=False)
    assert name == "NUMBERS" or count() == 1


def test_state_in_a_method_or_a_hook_is_refused(torch):
    class Counting(torch.nn.Module):
        def forward(self, x):
            return x * self.scale

        @property
        def scale(self):
            return 1 + in_global() // 1000

    hooked = torch.nn.Tanh()
    hooked.register_forward_hook(lambda _, inputs, output: output * (1 + in_global() // 1000))
    for module in (torch.nn.Sequential(Counting()), hooked):
        with pytest.raises(outpace.UnsupportedError, match=r"changes .*in_global\.CALLS"):
            outpace.compile(module, torch.ones(2), check=False)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_tensor_outside_the_module_is_no_place_for_state(torch, shape):
    calls = torch.zeros(shape)
    with pytest.raises(outpace.UnsupportedError):
        compile_function(torch, lambda x: x * (calls.add_(1) < 1000), torch.ones(2), check=False)


def test_tables_and_notes_may_lie_outside_the_module(torch):
    tables, features, unread = {}, {}, iter(range(3))

    def function(x):
        in_global()
        features["x"] = x if unread is not None else None
        if "ramp" not in tables:
            tables["ramp"] = torch.arange(2.0)
        return x + tables["ramp"]

    before, x = CALLS, torch.ones(2)
    assert outpace.compile(as_module(torch, function), x)(x)[0].tolist() == [1, 2]
    assert (tables, features, CALLS, next(unread)) == ({}, {}, before, 0)
