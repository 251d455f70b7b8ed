"""What a module changes besides its results is carried out, or refused."""

import numpy as np
import pytest

import outpace
from torch_functions import as_module, compile_function

pytestmark = pytest.mark.usefixtures("exporter")


def remember(x, cache):
    cache[1] = x
    return cache.sum(0)


def test_writes_reach_the_arguments(torch, device):
    def writing(x, nest, *, out):
        nest["rows"][0].t()[1].add_(x)
        nest["counts"].detach().add_(1)
        torch.mul(x, 2, out=out)
        return x.relu_(), nest["rows"][0].sum()

    def arguments(seed):
        torch.manual_seed(seed)
        x, out, rows = torch.randn(3), torch.zeros(3), torch.randn(3, 4)
        nest = {"rows": [rows.to(device)[:, ::2]], "counts": torch.tensor([seed], device=device)}
        return {"x": x.to(device), "nest": nest, "out": out.to(device)}

    examples, ours, theirs = arguments(0), arguments(1), arguments(1)
    engine = outpace.compile(as_module(torch, writing), examples, tune=False)
    torch.testing.assert_close(examples, arguments(0))
    assert [port.name for port in engine.outputs] == ["output.0", "output.1"]
    for _ in range(2):
        torch.testing.assert_close(engine.forward(**ours), writing(**theirs))
        torch.testing.assert_close(ours, theirs)


def test_a_write_that_cannot_be_carried_out_is_refused(torch, device, tmp_path):
    x, cache = torch.ones(2, device=device), torch.zeros(3, 2, device=device)
    engine = compile_function(torch, remember, cache[0], cache)
    array = np.zeros((3, 2), np.float32)
    assert engine.run({"x": np.ones(2, np.float32), "cache": array})[0].tolist() == [1, 1]
    assert array.tolist() == [[0, 0], [1, 1], [0, 0]]

    array.flags.writeable = False
    for inputs, complaint in [((x, array), "writable"), ((cache[2], cache), "shares memory with input 'x'")]:
        with pytest.raises(outpace.BadInputError, match=complaint):
            engine(*inputs)
    with pytest.raises(outpace.UnsupportedError, match="writes to input 'cache'"):
        engine.save(tmp_path / "engine")


@pytest.mark.usefixtures("cpu_back_end")
def test_a_comparison_leaves_the_inputs_alone(torch):
    cache = torch.zeros(3, 2)
    assert outpace.compare(
        as_module(torch, remember), (torch.ones(2), cache), duration=0.01, quiet=True
    ).passed
    assert not cache.any()


def test_other_changes_of_arguments_are_refused(torch):
    x = torch.ones(2)
    for function, example, complaint in [
        (lambda past: past.append(past[0] + 1) or past[1], [x], "an item of its argument 'past'"),
        (lambda past: past.update(x=past["x"] + 1) or past["x"], {"x": x}, "an item of its argument 'past'"),
        (lambda past: past.unsqueeze_(0) + 1, x, "the shape or the storage of input 'past'"),
        (lambda past: setattr(past, "data", past + 1) or past * 2, x, "the storage of input 'past'"),
    ]:
        with pytest.raises(outpace.UnsupportedError, match=complaint):
            compile_function(torch, function, example)
