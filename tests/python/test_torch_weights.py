"""torch.compile(backend="outpace") runs on the current weights, however they were written."""

import ctypes
import importlib
import os

import numpy as np
import pytest

import outpace

pytestmark = pytest.mark.usefixtures("exporter")

# Elements that fill many pages.
LARGE = 40_000


@pytest.fixture(autouse=True)
def inference(torch):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def watches():
    return importlib.import_module("outpace._torch.weights")


def is_unchanged(watch, weights):
    return watch.results_if_unchanged(weights, tuple) is not None


def compiled(torch, model):
    return torch.compile(model, backend="outpace", options={"measure": False, "tune": False})


@pytest.mark.parametrize(
    "change",
    [
        lambda norm, state, bank: norm.weight.mul_(2),
        lambda norm, state, bank: norm.weight.data[-1].add_(1),
        lambda norm, state, bank: state["weight"][-1].add_(1),
        lambda norm, state, bank: norm(bank),
        lambda norm, state, bank: setattr(norm.bias, "data", bank[1].clone()),
        lambda norm, state, bank: setattr(norm.bias, "data", bank[1]),
    ],
)
def test_any_write_by_pytorch_is_seen(watches, torch, device, change):
    norm, bank = torch.nn.BatchNorm1d(LARGE).to(device), torch.randn(2, LARGE, device=device)
    norm.bias.data, state = bank[0], norm.state_dict()
    weights = [norm.weight, norm.bias, norm.running_mean]
    first, second = watches.Watch(weights), watches.Watch(weights)
    norm.weight.data_ptr()
    assert is_unchanged(first, weights) and is_unchanged(second, weights)
    change(norm, state, bank)
    assert not is_unchanged(first, weights) and not is_unchanged(second, weights)


@pytest.fixture(params=["by the kernel", "by comparing"])
def tracking(request, monkeypatch):
    """How writes to host memory are found."""
    pages = importlib.import_module("outpace._torch.pages")
    if request.param == "by comparing":
        monkeypatch.setattr(pages, "descriptors", lambda: None)
    elif pages.descriptors() is None:
        pytest.skip("this kernel does not track writes")
    return request.param


def floats_of(weight):
    return (ctypes.c_float * weight.numel()).from_address(weight.data_ptr())


@pytest.mark.parametrize("place", [0, 1023, 1024, LARGE // 2, -1025, -1])
@pytest.mark.parametrize("taken", ["before", "after"])
def test_a_write_to_a_bare_address_is_seen_anywhere(watches, torch, tracking, place, taken):
    weights = [torch.zeros(LARGE) for _ in range(3)]
    memory = floats_of(weights[1])
    first, second = watches.Watch(weights), watches.Watch(weights)
    if taken == "after":
        memory = floats_of(weights[1])
    for _ in range(2):
        assert is_unchanged(first, weights) and is_unchanged(second, weights)
        memory[place] = 0
    memory[place] = 1
    assert not is_unchanged(first, weights) and not is_unchanged(second, weights)
    assert watches.are_watchable(weights) == [True, False, True]


@pytest.mark.usefixtures("tracking")
def test_writes_by_the_kernel_and_in_a_forked_child_are_seen(watches, torch, tmp_path):
    weights = [torch.zeros(LARGE)]
    middle = memoryview(floats_of(weights[0])).cast("B")[2 * LARGE :][:4]
    watch = watches.Watch(weights)
    if (child := os.fork()) == 0:
        torch.set_num_threads(1)
        middle[0] = 1
        os._exit(is_unchanged(watch, weights))
    assert os.waitpid(child, 0)[1] == 0 and is_unchanged(watch, weights)
    (tmp_path / "update").write_bytes(b"1234")
    with (tmp_path / "update").open("rb", buffering=0) as file:
        assert file.readinto(middle) == 4
    assert not is_unchanged(watch, weights)


@pytest.mark.parametrize("tracking", ["by the kernel"], indirect=True)
def test_an_untouched_weight_is_not_read(watches, torch, tracking, monkeypatch):
    weights = [torch.zeros(100 * LARGE)]
    watch = watches.Watch(weights)
    monkeypatch.setattr("outpace._torch.host_weights.zlib", None)
    assert is_unchanged(watch, weights)
    assert sum(map(len, watch._host._memory)) < 2 * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("place", [0, 32768, -1])
def test_a_write_by_a_recorded_graph_is_seen(watches, torch, device, start, place):
    if device == "cpu":
        pytest.skip("that is for a GPU")
    weights = [torch.zeros(LARGE + 3, device=device)[start:] for _ in range(3)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        weights[1][place].add_(1)
    watch = watches.Watch(weights)
    assert is_unchanged(watch, weights) and is_unchanged(watch, weights)
    graph.replay()
    assert not is_unchanged(watch, weights)


def test_weights_that_change_places_have_changed(watches, torch, device):
    weights = [row.clone() for row in torch.eye(2, LARGE, device=device)]
    watch = watches.Watch(weights)
    assert not is_unchanged(watch, weights[::-1])


def test_memory_that_others_can_write_is_not_watched(watches, torch):
    loans = [
        lambda weight: torch.from_dlpack(weight.detach()),
        torch.utils.dlpack.to_dlpack,
        lambda weight: weight.untyped_storage()[4:],
        lambda weight: weight.detach().numpy(),
        lambda weight: np.from_dlpack(weight.data[1:]),
    ]
    for lend in loans:
        weights = [torch.nn.Parameter(torch.randn(4))]
        watch = watches.Watch(weights)
        assert is_unchanged(watch, weights)
        loan = lend(weights[0])
        assert not is_unchanged(watch, weights)
        assert watches.are_watchable(weights) == [False]
        del loan
        assert watches.are_watchable(weights) == [True]
    foreign = [torch.from_numpy(np.ones(4)), torch.ones(4).share_memory_()]
    foreign += [torch.from_dlpack(torch.ones(4))]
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
    if device == "cpu":
        (piece,) = outpace.pytorch.report().pieces
        assert piece.in_outpace and piece.live_weights == (2 if way is through_a_mapped_file else 1)


@pytest.mark.usefixtures("cpu_back_end")
@pytest.mark.parametrize("width", [32, LARGE // 8])
def test_a_write_to_a_bare_address_makes_the_weight_live(torch, width):
    model = torch.nn.Sequential(torch.nn.Linear(32, width), torch.nn.Tanh())
    memory = floats_of(model[0].weight)
    ours, x, live = compiled(torch, model), torch.ones(2, 32), []
    for _ in range(2):
        for _ in range(2):
            torch.testing.assert_close(ours(x), model(x))
        live += [piece.live_weights for piece in outpace.pytorch.report().pieces]
        memory[len(memory) // 2] += 1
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


def test_new_weights_are_refitted_without_an_export(torch, device, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)).to(device)
    function, x = compiled(torch, model), torch.randn(3, 8, device=device)
    function(x)
    monkeypatch.delattr(importlib.import_module("outpace._torch.piece"), "export")
    model[0].weight.add_(1)
    for _ in range(3):
        torch.testing.assert_close(function(x), model(x))
    assert [piece.in_outpace for graph in outpace.pytorch.report().graphs for piece in graph.pieces] == [True]
