"""An engine of a module with dynamic axes gives the module's result, or refuses the shape."""

import math
import subprocess

import numpy as np
import pytest

import outpace
from torch_functions import compile_function

pytestmark = pytest.mark.usefixtures("exporter")


def pad_to_windows(x):
    if x.shape[1] % 4:
        x = x.repeat(1, 2)[:, : x.shape[1] + 4 - x.shape[1] % 4]
    return x.mean(1)


def mask_several(x):
    scores = x.T @ x
    return (scores.tril() if x.shape[1] > 1 else scores).softmax(-1)


def ask_in_vain(x):
    is_causal = x.shape[1] > 1 and x.dim() == 3
    return x * (2 if is_causal else 3)


def keep_a_rank(x):
    y = x.sum(0).squeeze()
    return y if y.dim() else y[None]


def clear_a_slice(how):
    def function(x):
        y = (x.T * 2).repeat(1, 2)
        how(y[:, :2]).zero_()
        return y

    return function


def write_to_a_copy(x):
    y = (x * 2).T.contiguous().relu_()
    return y if y.is_contiguous() else y.contiguous()


# The function, its example's extent, those that it must take, and those that it must refuse.
BRANCHES = {
    "remainder": (pad_to_windows, 8, [4, 12], [1, 5]),
    "threshold": (lambda x: x * 2 if x.shape[1] > 2 else x * 3, 4, [3, 9], [0, 1, 2]),
    "example of one": (mask_several, 1, [], [2, 5]),
    "call with one": (lambda x: x * 3 if x.shape[1] == 1 else x * 2, 4, [0, 2], [1]),
    "empty": (lambda x: x + 1 if x.numel() else x.sum(), 4, [1], [0]),
    "at least one": (lambda x: x.sum() / max(x.shape[1], 1), 4, [1], [0]),
    "no op": (lambda x: -x if x.shape[1] in (3, 5) else x, 4, [1, 6], [3, 5]),
    "ratio": (lambda x: x + 1 if int(x.shape[1] / 2.5) < 3 else x, 4, [3], [8]),
    "same path from many": (ask_in_vain, 4, [1, 2], []),
    "same path from one": (ask_in_vain, 1, [2, 5], []),
    "last squeeze": (lambda x: x.sum(0).squeeze().sigmoid(), 1, [4], []),
    "inner squeeze": (lambda x: x[..., None].expand(-1, -1, 3).squeeze().softmax(1), 4, [2], [1]),
    "rank after a squeeze": (keep_a_rank, 4, [2], [1]),
    "copy, or not at one": (clear_a_slice(lambda y: y.contiguous()), 4, [2], [1]),
    "no copy at one": (clear_a_slice(lambda y: y.contiguous()), 1, [], [2]),
    "flattened copy": (clear_a_slice(lambda y: y.flatten()), 4, [2], [1]),
    "reshaped at one": (clear_a_slice(lambda y: y.reshape(-1)), 1, [], [2]),
    "copy of no consequence": (write_to_a_copy, 4, [1, 2], []),
    "none of no consequence": (write_to_a_copy, 1, [2], []),
    "layout": (lambda x: x * 2 if x.T.is_contiguous() else x + 0, 4, [2], [1]),
    "constant result": (lambda x: x.new_tensor(2 if x.shape[1] > 1 else 3), 4, [2], [1]),
}


@pytest.mark.parametrize("case", BRANCHES)
def test_a_branch_on_an_extent_is_followed_or_refused(torch, device, case):
    function, example, taken, refused = BRANCHES[case]
    engine = compile_function(torch, function, torch.ones(2, example, device=device), dynamic_axes={"x": [1]})
    for extent in refused:
        complaint = rf"axis 1 of input 'x' is {extent}, but .* compiled for .*x\.shape\[1\]"
        with pytest.raises(outpace.BadInputError, match=complaint):
            engine(torch.ones(2, extent, device=device))
    for extent in (example, *taken):
        x = torch.randn(2, extent, device=device)
        torch.testing.assert_close(engine(x), (function(x),))


def test_an_axis_that_a_squeeze_removes_becomes_static(torch, device):
    x = torch.randn(1, 3, 2, device=device)
    engine = compile_function(torch, lambda x: x.squeeze(0).sum(0), x, dynamic_axes={"x": [0, 1]})
    assert engine.inputs[0].shape == (1, "x_1", 2)
    torch.testing.assert_close(engine(x[:, :2]), (x[0, :2].sum(0),))
    with pytest.raises(outpace.BadInputError, match="'x'"):
        engine(x.repeat(2, 1, 1))


def test_arithmetic_on_extents_is_pythons(torch, device):
    def numbers(n):
        whole = [-(-n // 4), (n - 5) // 2, n // -3, (n - 7) % 3, n % -4, n**2, abs(n - 6), n * 2**40 // 3]
        whole += [math.ceil(n / 10 * 3), math.floor(-n / 4), math.trunc((n - 9) / 2), round(n / 2)]
        whole += [math.floor(n * 0.7), math.ceil(n * 1.1), torch.sym_max(n - 5, 1), torch.sym_min(3 - n, -2)]
        return whole, [n**-0.5, 1.5**n, n * 0.5, 0.5 - n, (n - 7) // 1.5, torch.sym_max(n / 4, 1.5), 1 / n]

    def function(x):
        whole, real = numbers(x.shape[0])
        return [x[0].long() * one for one in whole], [x[0].double() * one for one in real]

    engine = compile_function(torch, function, torch.ones(8, device=device), dynamic_axes={"x": [0]})
    for extent in (1, 2, 5, 9, 10, 50):
        x = torch.ones(extent, device=device)
        torch.testing.assert_close(engine.forward(x), function(x), rtol=1e-13, atol=0)


@pytest.mark.usefixtures("cpu_back_end")
def test_a_saved_engine_keeps_the_guards(torch, program, tmp_path):
    saved, given = tmp_path / "engine", tmp_path / "x.npy"
    compile_function(torch, pad_to_windows, torch.ones(2, 8), dynamic_axes={"x": [1]}).save(saved)
    subprocess.run([program, "simplify", saved, "-o", tmp_path / "simple.onnx", "--no-check"], check=True)
    np.save(given, np.ones((2, 5), np.float32))
    for path in (saved, tmp_path / "simple.onnx"):
        engine = outpace.load(path, device="cpu")
        assert engine(np.ones((2, 4), np.float32))[0].tolist() == [1, 1]
        with pytest.raises(outpace.BadInputError, match=r"% 4\) == 0 \(test_torch_guards\.py:\d+\)"):
            engine(np.load(given))
    command = [program, "run", saved, "--input", given, "--output", tmp_path / "results"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0 and "axis 1 of input 'x' is 5" in result.stderr


@pytest.mark.usefixtures("cpu_back_end")
def test_simplifying_keeps_the_guards_of_a_constant(torch, program, tmp_path):
    saved, simple = tmp_path / "engine", tmp_path / "simple.onnx"
    function = BRANCHES["constant result"][0]
    compile_function(torch, function, torch.ones(2, 8), dynamic_axes={"x": [1]}).save(saved)
    subprocess.run([program, "simplify", saved, "-o", simple, "--no-check"], check=True)
    with pytest.raises(outpace.BadInputError, match="axis 1 of input 'x' is 1"):
        outpace.load(simple, device="cpu")(torch.ones(2, 1))


def test_axes_that_were_taken_to_be_equal_must_be(torch, device):
    def mean_of_sum(x, y):
        return (x + y).sum() / y.shape[0] / x.shape[0]

    three, one = torch.randn(3, device=device), torch.randn(1, device=device)
    engine = compile_function(torch, mean_of_sum, three, three, dynamic_axes={"x": [0], "y": [0]})
    torch.testing.assert_close(engine(one, one), (mean_of_sum(one, one),))
    with pytest.raises(outpace.BadInputError, match="input 'x' is 3 and axis 0 of input 'y' is 1"):
        engine(three, one)


@pytest.mark.parametrize("batch", [1, 2])
def test_what_ops_ask_about_layouts_restricts_nothing(torch, device, batch):
    nn = torch.nn

    class Ordinary(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1))
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

        def forward(self, x):
            features = self.stem(x.permute(0, 3, 1, 2))
            features[:, 0] += 1
            tokens = features.flatten(2).mT
            pooled = nn.functional.adaptive_avg_pool2d(features, 1).flatten(1)
            return self.attention(tokens, tokens, tokens, need_weights=False)[0] + pooled[:, None]

    module = Ordinary().to(device).eval()
    example = torch.ones(batch, 6, 8, 3, device=device)
    engine = outpace.compile(module, example, dynamic_axes={"x": [0, 1, 2]}, precision="fp32", tune=False)
    for shape in ((1, 1, 1, 3), (1, 5, 4, 3), (3, 2, 7, 3)):
        x = torch.randn(shape, device=device)
        torch.testing.assert_close(engine(x), (module(x),), rtol=5e-3, atol=5e-3)  # PyTorch may use TF32


def test_assertions_on_data_are_kept(torch, device):
    def checking(x, count):
        torch._assert_async((x > 0).all(), "x must be in {1, 2, ...}")
        torch._check(count.item() < 5)
        return x.log() * count

    x, count = torch.ones(3, device=device), torch.tensor(2, device=device)
    engine = compile_function(torch, checking, x, count)
    for inputs, complaint in [((-x, count), r"x must be in \{1, 2, \.\.\.\}"), ((x, count + 3), "<= 4")]:
        with pytest.raises(outpace.BadInputError, match=f"an assertion of the module failed.*{complaint}"):
            engine(*inputs)
            engine.wait()
    torch.testing.assert_close(engine(x + 1, count), (checking(x + 1, count),))
