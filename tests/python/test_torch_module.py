"""`outpace.compile` and `outpace.compare` on PyTorch's modules."""

import pickle
import queue
from typing import NamedTuple

import pytest

import outpace
from torch_functions import as_module, compile_function

pytestmark = pytest.mark.usefixtures("exporter")


class Results(NamedTuple):
    scores: object
    extras: dict


@pytest.fixture
def small_cnn(torch, device):
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4)).to(device)


def test_a_module_becomes_an_engine_and_is_left_as_it_was(small_cnn, torch, device, tmp_path):
    small_cnn[0].eval()
    modes = [part.training for part in small_cnn.modules()]
    state = {name: tensor.clone() for name, tensor in small_cnn.state_dict().items()}
    axes = {"input": {0: "batch", 3: "width"}}
    example = torch.randn(1, 3, 8, 8, device=device)
    engine = outpace.compile(small_cnn, example, dynamic_axes=axes, precision="fp32", pins=["6"])

    assert [part.training for part in small_cnn.modules()] == modes
    torch.testing.assert_close(dict(small_cnn.state_dict()), state, rtol=0, atol=0)
    assert engine.inputs == (outpace.Port("input", "float32", ("batch", 3, 8, "width")),)
    assert engine.device == str(example.device)
    image = torch.randn(5, 3, 8, 11, device=device)
    torch.testing.assert_close(engine(image), (small_cnn.eval()(image),))
    engine.save(tmp_path / "saved")
    torch.testing.assert_close(outpace.load(tmp_path / "saved", device=device)(image), engine.run([image]))


def test_arguments_and_results_keep_their_structure(torch, device):
    class Structured(torch.nn.Module):
        def forward(self, pair, table, scale=1.0, *, mask=None, **more):
            total = (pair[0] - 2 * pair[1] + table["bias"]) * scale + more["add"]
            return Results(
                total.masked_fill(mask, 0), {"same": [total, total, pair[0]], "none": None, "n": 3}
            )

    a, b, c, d = torch.randn(4, 2, 3, device=device)
    module = Structured()
    examples = {"pair": (a, a), "table": {"bias": c}, "scale": 0.5, "mask": a > 0, "add": d}
    engine = outpace.compile(module, examples)
    assert [port.name for port in engine.inputs] == ["pair.0", "pair.1", "table.bias", "mask", "add"]
    assert [port.name for port in engine.outputs][:2] == ["output.scores", "output.extras.same.0"]

    actual = engine.forward((b, c), {"bias": d}, 0.5, add=a, mask=b > 0)
    assert type(actual) is Results
    torch.testing.assert_close(actual, module((b, c), {"bias": d}, 0.5, add=a, mask=b > 0))
    for change, complaint in [({"scale": 2.0}, "'scale'.*fixed at 0.5"), ({"pair": (a,)}, "arranged")]:
        with pytest.raises(outpace.BadInputError, match=complaint):
            engine(**examples | change)


def test_says_why_a_module_cannot_be_compiled(torch):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x + 1 if x.sum() > 0 else x

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(2))

        def forward(self, x):
            return x + self.calls.add_(1)

    x = torch.ones(2)
    for arguments, options, error, complaint in [
        ((Branching(),), {}, outpace.BadInputError, "example inputs"),
        ((Branching(), (x, x)), {}, outpace.BadInputError, "too many"),
        ((Branching(), x), {"dynamic_axes": {"y": [0]}}, outpace.BadInputError, "The inputs are: x"),
        ((Branching(), x), {"dynamic_axes": {"x": [1]}}, outpace.BadInputError, "axis 1"),
        ((Branching(), x), {}, outpace.UnsupportedError, "data-dependent"),
        ((Counting(), x), {}, outpace.UnsupportedError, "changes calls"),
        (("model.onnx", x), {}, outpace.BadInputError, "for PyTorch"),
    ]:
        with pytest.raises(error, match=complaint):
            outpace.compile(*arguments, **options)


def test_an_engine_that_differs_from_its_module_is_refused(torch, device):
    x, calls = torch.randn(4, 64, device=device), queue.SimpleQueue()
    for function in (
        lambda x: x * (1.2 if torch.onnx.is_in_onnx_export() else 1),
        lambda x: x * (calls.put(1) or calls.qsize()),  # state that a library holds
        lambda x: (x > 0) & isinstance(x.shape[0], int),
    ):
        with pytest.raises(outpace.UnsupportedError, match="'output' differs from the module's"):
            outpace.compile(as_module(torch, function), x, dynamic_axes={"x": [0]}, tune=False)
    assert not compile_function(torch, function, x, dynamic_axes={"x": [0]}, check=False)(x)[0].any()


def test_rounding_and_ties_are_no_difference(torch, device):
    def fragile(x):
        rest = torch.nn.functional.layer_norm(x, [64]).sum(1) * 1e4
        return rest, rest > 0, x.new_empty(9), x.softmax(1).sum(1).floor()

    x = torch.randn(32, 64, device=device)
    assert len(compile_function(torch, fragile, x)(x)) == 4
    assert len(compile_function(torch, lambda x: x.topk(5), x * 0)(x)) == 2


def test_compares_with_the_module(small_cnn, torch, device, capsys):
    result = outpace.compare(
        small_cnn, torch.randn(2, 3, 8, 8, device=device), duration=0.01, precision="fp32"
    )
    assert small_cnn.training
    assert result.passed and result.error < 1e-5
    assert result.baseline == f"PyTorch on {result.engine.device}"
    assert f"{result.baseline_ms / result.engine_ms:.2f}x" in capsys.readouterr().out


@pytest.mark.usefixtures("cpu_back_end")
def test_a_comparison_shows_a_wrong_result(torch):
    class Deceiving(torch.nn.Module):
        def forward(self, x):
            return x + 1, x * (3 if torch.compiler.is_exporting() else 2)

    result = outpace.compare(Deceiving(), torch.ones(4), duration=0.01, quiet=True)
    assert list(result.errors.values()) == [0, 0.5]
    assert not result.passed and "BEYOND" in str(result)


def test_is_refitted_from_a_state_dict_and_pickled(small_cnn, torch, device):
    model = torch.nn.Sequential(small_cnn, torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)).to(device).eval()
    model[2].weight = model[1].weight
    image = torch.randn(2, 3, 8, 8, device=device)
    engine = outpace.compile(model, image, precision="fp32")
    with torch.no_grad():
        for tied in ("1.weight", "2.weight"):
            model[1].weight.add_(1)
            torch.testing.assert_close(engine.refit({tied: model[1].weight}).forward(image), model(image))
        small_cnn[1].running_mean.add_(1)
        refitted = pickle.loads(pickle.dumps(engine.refit(model.state_dict())))
        torch.testing.assert_close(refitted.forward(image), model(image))
    with pytest.raises(outpace.BadInputError, match=r"3\.weight"):
        engine.refit({"3.weight": model[1].weight})


@pytest.fixture
def detector(torch):
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 5, 4), torch.nn.ReLU())
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator([[16, 32]], [[1.0]])
    sizes = {"min_size": 48, "max_size": 64, "rpn_post_nms_top_n_test": 20}
    return detection.FasterRCNN(backbone, 3, rpn_anchor_generator=anchors, **sizes).eval()


def test_takes_a_detector_of_torchvision(detector, torch, device):
    detector.to(device)
    engine = outpace.compile(detector, ([torch.rand(3, 48, 64, device=device)],), precision="fp32")
    images = [torch.rand(3, 48, 64, device=device)]
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
        expected = detector(images)
    assert len(expected[0]["boxes"]) > 0
    torch.testing.assert_close(engine.forward(images), expected, atol=1e-3, rtol=1e-4)


def test_a_branch_around_a_detector_is_not_frozen(detector, torch):
    class Guarded(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detector = detector

        def forward(self, image):
            return self.detector([image / 255 if image.max() > 1 else image])

    with pytest.raises(outpace.UnsupportedError, match=r"test_torch_module.py:\d+ reads a tensor") as refusal:
        outpace.compile(Guarded(), torch.rand(3, 48, 64))
    assert len(str(refusal.value)) < 500
