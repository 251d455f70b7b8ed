"""A module whose results depend on earlier calls is refused, unlike one with only tables and notes."""

import random
import types

import numpy as np
import pytest

import outpace
from torch_functions import compile_function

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


def test_pythons_random_numbers_are_refused_if_they_matter(torch):
    x = torch.ones(2)
    for function in (lambda x: x * random.random(), lambda x: x + torch.tensor(np.random.rand(2))):
        with pytest.raises(outpace.UnsupportedError, match="would repeat one draw"):
            compile_function(torch, function, x, check=False)
    assert compile_function(torch, lambda x: x if random.random() < 0 else -x, x)(x)[0].tolist() == [-1, -1]
