"""Ops for which PyTorch's exporter alone would give another result, or no error."""

import math

import pytest

import outpace
from torch_functions import compile_function

pytestmark = pytest.mark.usefixtures("exporter")


def test_an_index_that_pytorch_rejects_is_rejected(torch, device):
    functional = torch.nn.functional
    negative = "index -1 is out of range; it must be from 0 to "
    uses = [
        (lambda x, i: functional.embedding(i.int(), x), negative + "3"),
        (lambda x, i: functional.embedding_bag(i[None], x), negative + "3"),
        (lambda x, i: x.index_select(-1, i), negative + "4"),
        (lambda x, i: x.gather(dim=0, index=i[None]), negative + "3"),
        (lambda x, i: x.clone().scatter_(1, i[None], 2), negative + "4"),
        (lambda x, i: x.scatter_add(0, i[None], x[:1, :4]), negative + "3"),
        (lambda x, i: x.scatter_reduce(0, i[None], x[:1, :4], "amax"), negative + "3"),
        (lambda x, i: x.index_add(0, i, x), negative + "3"),
        (lambda x, i: x.index_copy(0, i, x), negative + "3"),
        (lambda x, i: x.take_along_dim(i), negative + "19"),
        (lambda _, i: functional.one_hot(i, 6), negative + "5"),
        (lambda x, i: functional.nll_loss(x, i), negative + "4"),
        (lambda x, i: functional.cross_entropy(x, i), negative + "4"),
        (lambda x, i: functional.max_unpool1d(x[None, :1, :4], i[None, None], 2), negative + "7"),
        (lambda x, i: x.repeat_interleave(i, 0), "no negative count"),
        (lambda _, i: i.bincount(), "no negative number"),
        (lambda x, i: functional.embedding_bag(i.clamp(min=0), x, i.cumsum(0)[:2]), negative + "4"),
        (lambda x, i: (x[i], x.take(i), x.index_fill(0, i, 1), x.take_along_dim(i[:, None], 0)), None),
        (lambda x, i: functional.cross_entropy(x, i, ignore_index=-1), None),
    ]

    def use_each(x, rows):
        return [use(x, rows[number]) for number, (use, _) in enumerate(uses)]

    x = torch.randn(4, 5, device=device)
    good = torch.tensor([[0, 3, 1, 2]] * len(uses), device=device)
    engine = compile_function(torch, use_each, x, good)
    for number, (use, complaint) in enumerate(uses):
        rows = good.clone()
        rows[number, 1] = -1
        if complaint is None:
            torch.testing.assert_close(engine.forward(x, rows), use_each(x, rows))
            continue
        with pytest.raises((IndexError, RuntimeError)):
            use(x.cpu(), rows[number].cpu())
        with pytest.raises(outpace.BadInputError, match=complaint):
            engine(x, rows)
            engine.wait()


def test_torch_compile_rejects_it_too(torch, device):
    model = torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Tanh()).to(device)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="outpace", options={"measure": False, "tune": False})
    with torch.no_grad():
        compiled(torch.tensor([1, 2], device=device))
        with pytest.raises(outpace.BadInputError, match="index -1 is out of range; it must be from 0 to 9"):
            compiled(torch.tensor([1, -1], device=device)).cpu()
            compiled(torch.tensor([1, 2], device=device))  # on a GPU, the next call tells


def test_an_integer_divisor_of_zero_is_rejected(torch, device):
    def divide(x, by):
        return x // by[0], x % by[1], x.fmod(by[2]), x.div(by[3], rounding_mode="trunc")

    x, divisors = torch.tensor([7, -7], device=device), torch.full((4,), 2, device=device)
    engine = compile_function(torch, divide, x, divisors)
    torch.testing.assert_close(engine(x, divisors), divide(x, divisors))
    for zero in torch.eye(4, dtype=torch.bool, device=device):
        with pytest.raises(outpace.BadInputError, match="zero"):
            engine(x, divisors.masked_fill(zero, 0))
            engine.wait()


def test_a_probability_out_of_range_is_rejected(torch, device):
    loss, x = torch.nn.functional.binary_cross_entropy, torch.tensor([0, 0.3, 1], device=device)
    engine = compile_function(torch, lambda x, target: loss(x, target), x, x)
    torch.testing.assert_close(engine(x, 1 - x), (loss(x, 1 - x),))
    for inputs in ((x + 1, x), (x, x - 1)):
        with pytest.raises(outpace.BadInputError, match="from 0 to 1"):
            engine(*inputs)
            engine.wait()


def test_attention_drops_weights_anew_in_each_call(torch, device):
    def attend(x, mask):
        return torch.nn.functional.scaled_dot_product_attention(x * 0, x, x, mask, dropout_p=0.5)

    x = torch.eye(16, device=device)[None, None]
    mask = (torch.arange(16, device=device) < 8).expand(16, 16)
    engine = compile_function(torch, attend, x, mask)
    (weights,) = engine(x, mask)
    assert weights.unique().tolist() == pytest.approx([0, 2 / 8]) and not weights[..., 8:].any()
    assert not torch.equal(engine(x, mask)[0], weights)


def assert_same_results(torch, device, functions, *inputs, **tolerances):
    """PyTorch's kernels for the CPU are the reference."""
    engine = compile_function(
        torch,
        lambda *tensors: {name: function(*tensors) for name, function in functions.items()},
        *(tensor.to(device) for tensor in inputs),
    )
    actual = engine.forward(*(tensor.to(device) for tensor in inputs))
    expected = {name: function(*inputs) for name, function in functions.items()}
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False, **tolerances)


def test_extreme_numbers_give_pytorchs_results(torch, device):
    numbers = torch.tensor([math.nan, math.inf, 0, 1e-10, 0.03, 0.1, 2, 3, 200])
    numbers = torch.cat([numbers, -numbers[1:]])
    functions = {
        **{name: getattr(torch, name) for name in ("atan2", "floor_divide", "heaviside", "remainder")},
        **{name: getattr(torch, name) for name in ("logaddexp", "logaddexp2", "xlogy")},
        "expm1": lambda x, _: x.expm1(),
        "floored": lambda x, y: x.div(y, rounding_mode="floor"),
        "log1p": lambda x, _: x.log1p(),
        "logit": lambda x, _: x.logit(1e-2),
        "logsigmoid": lambda x, _: torch.nn.functional.logsigmoid(x - 300),
        "sign": lambda x, _: x.sign(),
        "signbit": lambda x, _: x.signbit(),
        "unread": lambda x, y: x[None].baddbmm(*[y[None].nan_to_num(1, 1, 1).sign()] * 2, beta=0),
    }
    x, y = (grid.contiguous() for grid in torch.meshgrid(numbers, numbers, indexing="ij"))
    assert_same_results(torch, device, functions, x, y, rtol=1e-5, atol=1e-12)


def test_no_argument_of_an_op_is_ignored(torch, device):
    functional = torch.nn.functional

    def quantize(*arguments):
        return torch.ops.quantized_decomposed.quantize_per_tensor(*arguments)

    def attend(x, mask, **more):
        return functional.scaled_dot_product_attention(*[x[None, None]] * 3, attn_mask=mask, **more)

    functions = {
        "addbmm": lambda x, _: (x / 0).addbmm(x[None], x[None], beta=0, alpha=2),
        "addmm": lambda x, _: (x / 0).addmm(x, x, beta=0),
        "addmv": lambda x, _: (x[0] / 0).addmv(x, x[1], beta=0),
        "addr": lambda x, _: (x / 0).addr(x[0], x[1], beta=0),
        "as_strided": lambda x, _: (x.t().as_strided((2, 2), (1, 2)), x[1:].as_strided((2,), (3,), 5)),
        "blocked query": lambda x, i: attend(x, (i > 0)[:, None] & (i < 2)),
        "blocked by infinity": lambda x, i: attend(x, i.log()[:, None].expand(4, 4)),
        "divisor": lambda x, _: functional.avg_pool2d(x[None], 2, padding=1, divisor_override=3),
        "every draw": lambda x, _: x.exp().multinomial(4).sort().values,
        "floor": lambda _, i: (i - 2**40).div(7, rounding_mode="floor"),
        "hamming": lambda x, _: x * torch.hamming_window(4, device=x.device),
        "integers": lambda _, i: (i.log1p(), i.expm1(), torch.special.expm1(i)),
        "logcumsumexp": lambda x, i: (x + 200 * i).logcumsumexp(1),
        "mean": lambda x, i: x[0].scatter_reduce(0, i, x[1], "mean"),
        "mean of updates": lambda x, i: x[0].scatter_reduce(0, i, x[1], "mean", include_self=False),
        "narrow range": lambda x, _: quantize(x, 0.01, 3, -15, 15, torch.int8),
        "negative scale": lambda x, _: (attend(x, None, scale=-0.5), attend(x, x > -1, scale=-0.5)),
        "smoothing": lambda x, i: functional.cross_entropy(x, i, label_smoothing=0.2),
        "trunc": lambda _, i: (i - 2**40).div(7, rounding_mode="trunc"),
    }
    x = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
    assert_same_results(torch, device, functions, x, torch.tensor([0, 1, 1, 3]))


def test_logcumsumexp_takes_a_dynamic_axis(torch, device):
    x = torch.randn(9, device=device)
    engine = compile_function(torch, lambda x: x.logcumsumexp(0), x[:4], dynamic_axes={"x": [0]})
    torch.testing.assert_close(engine(x), (x.logcumsumexp(0),))


def test_what_would_differ_is_refused(torch):
    functional = torch.nn.functional
    for function, complaint in [
        (lambda x: functional.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True), "whole"),
        (lambda x: functional.avg_pool2d(x, 3, ceil_mode=True, divisor_override=2), "divisor_override"),
        (lambda x: x[..., ::2].as_strided((2,), (1,)), "outside its tensor"),
        (lambda x: torch.special.erfcx(x), "erfcx"),
    ]:
        with pytest.raises(outpace.UnsupportedError, match=complaint):
            compile_function(torch, function, torch.ones(1, 1, 4, 4))
