"""torch.compile(backend="outpace") runs on the current weights, however they were written."""

import ctypes
import importlib

import numpy as np
import pytest

import outpace

pytestmark = pytest.mark.usefixtures("exporter")

# Beyond what each call compares of a weight.
LARGE = 40_000


@pytest.fixture(autouse=True)
def inference(torch):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def watches():
    return importlib.import_module("outpace._torch_weights")


def compiled(torch, model):
    return torch.compile(model, backend="outpace", options={"measure": False, "tune": False})


def test_any_write_by_pytorch_is_seen(watches, torch, device):
    norm, bank = torch.nn.BatchNorm1d(LARGE).to(device), torch.randn(2, LARGE, device=device)
    state = norm.state_dict()
    changes = [
        lambda: norm.weight.mul_(2),
        lambda: norm.weight.data[-1].add_(1),
        lambda: state["weight"][-1].add_(1),
        lambda: norm(bank),
        lambda: setattr(norm.bias, "data", bank[0]),
        lambda: setattr(norm.bias, "data", bank[1]),
    ]
    weights = [norm.weight, norm.bias, norm.running_mean]
    for change in changes:
        first, second = watches.Watch(weights), watches.Watch(weights)
        norm.weight.data_ptr()
        assert first.are_unchanged(weights) and second.are_unchanged(weights)
        change()
        assert not first.are_unchanged(weights) and not second.are_unchanged(weights)


def test_a_weight_that_a_cuda_graph_may_train_is_not_watched(watches, torch, device):
    weight = torch.nn.Parameter(torch.ones(LARGE, device=device))
    weight.grad = torch.zeros_like(weight)
    assert watches.are_watchable([weight]) == [device == "cpu"]


def test_memory_that_others_can_write_is_not_watched(watches, torch, device):
    loans = [
        lambda weight: torch.from_dlpack(weight.detach()),
        torch.utils.dlpack.to_dlpack,
        lambda weight: weight.untyped_storage()[4:],
    ]
    if device == "cpu":
        loans += [lambda weight: weight.detach().numpy(), lambda weight: np.from_dlpack(weight.data[1:])]
    for lend in loans:
        weights = [torch.nn.Parameter(torch.randn(4, device=device))]
        watch = watches.Watch(weights)
        assert watch.are_unchanged(weights)
        loan = lend(weights[0])
        assert not watch.are_unchanged(weights)
        assert watches.are_watchable(weights) == [False]
        del loan
        assert watches.are_watchable(weights) == [True]
    foreign = [torch.from_numpy(np.ones(4)), torch.ones(4).share_memory_()]
    foreign += [torch.from_dlpack(torch.ones(4, device=device))]
    assert watches.are_watchable(foreign) == [False] * 3


def through_numpy(torch, layer, _):
    view = layer.weight.detach().numpy()
    return lambda: view[-1].fill(1)


def through_a_mapped_file(torch, layer, folder):
    torch.save(layer.state_dict(), folder / "weights.pt")
    layer.load_state_dict(torch.load(folder / "weights.pt", mmap=True), assign=True)
    return lambda: layer.weight.data[-1].add_(1)


def through_dlpack(torch, layer, _):
    other = torch.from_dlpack(layer.weight.detach())
    return lambda: other[-1].add_(1)


@pytest.mark.parametrize("way", [through_numpy, through_a_mapped_file, through_dlpack])
def test_such_weights_are_read_live(torch, device, tmp_path, way):
    if device != "cpu" and way is not through_dlpack:
        pytest.skip("that is for host memory")
    model = torch.nn.Sequential(torch.nn.Linear(4, LARGE // 4), torch.nn.Tanh()).to(device)
    write, ours, x = way(torch, model[0], tmp_path), compiled(torch, model), torch.ones(2, 4, device=device)
    for _ in range(3):
        torch.testing.assert_close(ours(x), model(x))
        write()
    (piece,) = outpace.pytorch.report().pieces
    assert piece.in_outpace and piece.live_weights == (2 if way is through_a_mapped_file else 1)


@pytest.mark.usefixtures("cpu_back_end")
def test_a_write_to_a_bare_address_makes_the_weight_live(torch):
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh())
    memory = (ctypes.c_float * 1024).from_address(model[0].weight.data_ptr())
    ours, x, live = compiled(torch, model), torch.ones(2, 32), []
    for _ in range(2):
        for _ in range(2):
            torch.testing.assert_close(ours(x), model(x))
        live += [piece.live_weights for piece in outpace.pytorch.report().pieces]
        memory[-1] += 1
    torch.testing.assert_close(ours(x), model(x))
    assert live == [0, 1]


def test_a_weight_may_become_another_view_of_its_memory(torch, device):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), torch.nn.Tanh()).to(device)
    ours, x = compiled(torch, model), torch.randn(2, 8, device=device)
    for view in (torch.detach, torch.t, torch._neg_view, lambda weight: weight[:3]):
        model[0].weight.data = view(model[0].weight.data)
        for _ in range(4):
            torch.testing.assert_close(ours(x), model(x))


def test_the_graph_may_write_to_a_weight_through_an_argument(torch, device):
    layer = torch.nn.Linear(4, LARGE // 4).to(device)

    def model(x, target):
        target[-1].add_(1)
        return layer(x).tanh()

    ours, x = compiled(torch, model), torch.ones(2, 4, device=device)
    ours(x, layer.weight.detach().clone())
    assert outpace.pytorch.report().pieces[-1].in_outpace
    torch.testing.assert_close(ours(x, layer.weight.detach()), layer(x).tanh())
