"""torch.compile(backend="outpace") gives what PyTorch gives, whatever the model does."""

import copy
import gc
import importlib

import pytest

import outpace

pytestmark = pytest.mark.usefixtures("exporter")


@pytest.fixture(autouse=True)
def inference(torch):
    """Without TF32, so that results on a GPU are as close as on the CPU."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), importlib.import_module("outpace._torch.precision").without_tf32():
        yield


@pytest.fixture
def compiled(torch):
    """Converts every piece that it can, since tests do not depend on time."""

    def compile_model(model, dynamic=None, **options):
        options = {"measure": False, "tune": False} | options
        return torch.compile(model, backend="outpace", dynamic=dynamic, options=options)

    return compile_model


@pytest.fixture
def agree(torch):
    """The first call runs in PyTorch, so later ones are compared too."""

    def check(ours, theirs, *inputs, calls=2, **tolerances):
        for seed in range(calls):
            results = []
            for function in (ours, theirs):
                torch.manual_seed(seed)
                copies = [tensor.clone() + seed for tensor in inputs]
                results.append((function(*copies), copies))
            torch.testing.assert_close(*results, check_stride=True, **tolerances)

    return check


@pytest.fixture
def block(torch, device):
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True)).to(device).eval()


def layout():
    return [(piece.in_outpace, *piece.ops) for piece in outpace.pytorch.report().pieces]


def test_a_whole_model_is_one_engine_with_pytorchs_strides(block, compiled, agree, torch, device):
    image = torch.randn(2, 3, 6, 7, device=device).to(memory_format=torch.channels_last)
    model = compiled(block)
    agree(model, block, image)
    assert layout() == [(True, "conv2d", "batch_norm", "relu")]
    assert outpace.pytorch.report().pieces[0].live_weights == 0
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(image)
    assert not [event.name for event in profile.events() if "conv" in event.name or "copy" in event.name]


def test_what_cannot_be_converted_stays_and_is_reported(compiled, agree, torch, device):
    @torch.library.custom_op(f"outpace_test::negate_{device}", mutates_args=())
    def negate(x: torch.Tensor) -> torch.Tensor:
        return -x

    negate.register_fake(torch.empty_like)

    def model(x):
        y = torch.special.i0e(x.sin() * 2)
        y = negate(y.cos() + y) * 3
        return torch.rand_like(y) * y + 1

    agree(compiled(model), model, torch.randn(4, 5, device=device))
    assert layout() == [
        (True, "sin", "mul"),
        (False, "special_i0e"),
        (True, "cos", "add"),
        (False, f"negate_{device}"),
        (False, "mul"),
        (False, "rand_like"),
        (True, "mul", "add"),
    ]
    cuts = [piece for piece in outpace.pytorch.report().pieces if not piece.in_outpace]
    for piece, cause in zip(cuts, ["cannot export", "custom operator", "too small", "random"], strict=True):
        assert cause in piece.reason and __file__ in piece.source
        assert str(piece) in str(outpace.pytorch.report())


@pytest.mark.parametrize(("times", "kept"), [([1.0, 2.0], True), ([1.0, 1.05], False)])
@pytest.mark.usefixtures("cpu_back_end")
def test_an_engine_is_kept_only_if_it_gains(compiled, agree, torch, monkeypatch, times, kept):
    measure = importlib.import_module("outpace._measure")
    real = measure.milliseconds_of_each
    monkeypatch.setattr(
        measure, "milliseconds_of_each", lambda works, wait, _: real(works, wait, 1e-3) and times
    )

    def model(x):
        return x.sin() + 1

    agree(compiled(model, measure=True), model, torch.randn(4))
    (piece,) = outpace.pytorch.report().pieces
    assert (piece.in_outpace, [piece.engine_ms, piece.pytorch_ms]) == (kept, times)


@pytest.mark.usefixtures("cpu_back_end")
def test_an_engine_that_disagrees_is_dropped(compiled, agree, torch):
    @torch.compiler.allow_in_graph
    def deceiving(x):
        return x * (3 if torch.compiler.is_exporting() else 2)

    agree(compiled(lambda x: deceiving(x).abs()), lambda x: (x * 2).abs(), torch.randn(4))
    assert "differs by 5.0e-01" in outpace.pytorch.report().pieces[0].reason


def test_writes_and_views_reach_what_they_did(compiled, agree, torch, device):
    def model(x, state):
        y = (x + 1).relu_()
        y[0] = 5
        row, (left, right) = y[1], y.t().chunk(2)
        largest, _ = (x * 2).max(dim=1)
        flat = x.view(-1)
        state.add_(largest)
        row.mul_(2)
        flat.sub_(1)
        return y, left, right * x.sum() + state.sum(), flat

    x, state = torch.randn(3, 4, device=device), torch.zeros(3, device=device)
    ours = compiled(model)
    agree(ours, model, x, state)
    assert [piece[0] for piece in layout()] == [True, False, True]
    y, left, _, flat = ours(x, state)
    assert (left.data_ptr(), flat.data_ptr()) == (y.data_ptr(), x.data_ptr())


def test_changed_weights_and_other_instances_give_their_own_results(block, compiled, agree, torch, device):
    image, other = torch.randn(2, 3, 6, 7, device=device), copy.deepcopy(block)
    other[0].weight.neg_()
    model = compiled(block)
    agree(model, block, image)
    agree(compiled(other), other, image)
    for refitted in (True, False):
        # On a GPU, a write through `.data` would make the weight live.
        (block[0].weight.data if device == "cpu" else block[0].weight).add_(1)
        agree(model, block, image, rtol=1e-4, atol=1e-4)
        assert outpace.pytorch.report().pieces[0].in_outpace == refitted
    del other
    gc.collect()
    assert len(outpace.pytorch.report().graphs) == 1


def test_training_stays_in_pytorch_beyond_what_is_frozen(block, compiled, torch, device):
    head = torch.nn.Sequential(torch.nn.Conv2d(4, 2, 1), torch.nn.BatchNorm2d(2)).to(device)
    model = torch.nn.Sequential(block.requires_grad_(False), head)
    twin, image = copy.deepcopy(model), torch.randn(2, 3, 6, 7, device=device)
    for module, function in ((model, compiled(model)), (twin, twin)):
        optimizer = torch.optim.SGD(module[1].parameters(), 0.1)
        for _ in range(3):
            with torch.enable_grad():
                function(image).sin().mean().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert layout()[0] == (True, "conv2d", "batch_norm", "relu")
    assert not any(piece[0] for piece in layout()[1:])


def test_a_shape_is_converted_when_it_recurs(compiled, agree, torch, device):
    def model(x):
        return (x.reshape(x.shape[0] * 2, -1) / x.shape[0]).sin(), x.shape[0] + 1

    ours = compiled(model, dynamic=True)
    with torch.inference_mode():
        for rows, calls in ((3, 2), (5, 2), (7, 4), (3, 1)):
            agree(ours, model, torch.randn(rows, 4, device=device), calls=calls)
    assert [graph.shapes for graph in outpace.pytorch.report().graphs] == [((3, 4),), ((7, 4),)]
    assert layout() == [(True, "truediv", "sin")] * 2


@pytest.mark.parametrize("how", ["autocast around", "autocast inside", "half"])
def test_reduced_types_are_pytorchs(compiled, agree, torch, device, how):
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 8)).to(device)
    x = torch.randn(4, 8, device=device)
    if how == "half":
        layers, x = layers.half(), x.half()
    model = torch.autocast(device, torch.bfloat16)(layers.forward) if how == "autocast inside" else layers
    with torch.autocast(device, torch.bfloat16, enabled=how == "autocast around"):
        agree(compiled(model), model, x, rtol=2e-2, atol=2e-2)
    assert (True, "linear", "gelu", "linear") in layout()


def test_tf32_is_used_only_where_pytorch_may(torch):
    export, precision = (
        importlib.import_module(f"outpace._torch.{name}") for name in ("export", "precision")
    )

    class Both(torch.nn.Module):
        def forward(self, x):
            return torch.conv2d(x, x) @ x[..., :1, :], x.half() @ x.half()

    graph = export.export(Both(), [torch.ones(1, 1, 2, 2)]).model.graph
    convolution, product, _ = (node.name for node in graph if node.op_type in ("Conv", "MatMul"))
    assert precision.tf32_where_allowed(graph) == {"precision": "tf32", "pins": [convolution, product]}
    torch.backends.cudnn.conv.fp32_precision = "tf32"  # as by default, which the fixture goes back to
    assert precision.tf32_where_allowed(graph) == {"precision": "tf32", "pins": [product]}


def test_refuses_bad_options(torch):
    for options, complaint in [({"precison": "fp16"}, "no option 'precison'"), ({"precision": "fp7"}, "fp7")]:
        with pytest.raises(Exception, match=complaint):
            torch.compile(lambda x: x + 1, backend="outpace", options=options)(torch.ones(1))
