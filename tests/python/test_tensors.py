"""PyTorch's tensors, and on a GPU those that are known only through DLPack."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from onnx import TensorProto

import outpace
from held_stream import held_stream
from small_models import Foreign, identity, network, noise, nonzero, sum_and_difference

VIEWS = [
    lambda x: x,
    lambda x: x.permute(2, 0, 1),
    lambda x: x[1:, 1::2, ::3],
    lambda x: x[0, 0].expand(3, 2, 6),
    lambda x: x[:, :0],
    lambda x: x[1, 2, 3],
]


@pytest.fixture
def gpu():
    if not outpace.is_available("cuda"):
        pytest.skip("there is no GPU")
    return "cuda"


def test_a_tensor_gives_a_tensor_on_its_device(device, torch):
    engine = outpace.compile(identity(), device=device)
    for place in {"cpu", device}:
        x = torch.from_numpy(noise(4, 5, 6)).to(place)
        odd = [torch.nn.Parameter(x), x.clone().requires_grad_() * 2, torch._neg_view(x)]
        inputs = [view(x) for view in VIEWS] + odd
        outputs = [engine(tensor)[0] for tensor in inputs]
        for output, tensor in zip(outputs, inputs, strict=True):
            assert type(output) is torch.Tensor
            torch.testing.assert_close(output, tensor.detach().resolve_neg(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["BFLOAT16", "FLOAT16", "INT64", "UINT8", "BOOL"])
def test_a_tensor_keeps_its_type(device, torch, name):
    x = torch.arange(6, device=device).to(getattr(torch, name.lower()))
    (y,) = outpace.compile(identity(getattr(TensorProto, name)), device=device, samples=[x])(x)
    torch.testing.assert_close(y, x, rtol=0, atol=0)


def test_arrays_and_tensors_mix(device, torch):
    a, b = noise(2, 3), torch.from_numpy(noise(2, 3, seed=1)).to(device)
    engine = outpace.compile(sum_and_difference(), device=device)
    for first in (a, Foreign(a), Foreign(torch.from_numpy(a).to(device))):
        assert torch.equal(engine(first, b)[1], torch.from_numpy(a).to(device) - b)


def test_a_size_may_depend_on_data(device, torch):
    engine = outpace.compile(nonzero(), device=device)
    inputs = [torch.tensor(row, device=device).float() for row in ([0, 1, 0, 2], [0, 0, 0, 0], [3, 1, 1, 0])]
    tensors, arrays = [engine(x)[0] for x in inputs], [engine(x.cpu().numpy())[0] for x in inputs]
    for x, tensor, array in zip(inputs, tensors, arrays, strict=True):
        assert torch.equal(tensor, x.nonzero().T)
        assert array.tolist() == tensor.tolist()


def test_refuses_what_is_not_an_array_of_numbers(device, torch):
    engine = outpace.compile(identity(), device=device)
    with pytest.raises(outpace.BadInputError, match="meta"):
        engine(torch.zeros(2, device="meta"))
    with pytest.raises(outpace.BadInputError, match="complex64"):
        engine(torch.zeros(2, dtype=torch.complex64))


def test_a_call_joins_the_current_stream_without_waiting(gpu, torch):
    engine = outpace.compile(network(), device=gpu)
    image, x = torch.from_numpy(noise(2, 3, 8, 8)).cuda(), torch.zeros(2, 3, 8, 8, device=gpu)
    expected = engine(image)[1].cpu()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        engine(x)  # PyTorch's allocator may wait when it first serves a stream
        allocated = torch.cuda.memory_allocated()
        with held_stream(torch):
            x.copy_(image)
            outputs = engine(x)
            assert not stream.query()
            assert torch.cuda.memory_allocated() > allocated
            x.zero_()
            engine(x)
        assert torch.equal(outputs[1].cpu(), expected)


def test_any_dlpack_tensor_on_the_gpu_gives_one(gpu, torch):
    for name in ("FLOAT16", "INT64", "UINT8", "INT32"):
        engine = outpace.compile(identity(getattr(TensorProto, name)), device=gpu)
        x = torch.arange(120, device=gpu).reshape(4, 5, 6).to(getattr(torch, name.lower()))
        for view in VIEWS if name == "INT32" else VIEWS[1:2]:
            (y,) = engine(Foreign(view(x)))
            assert (type(y), y.shape, y.dtype) == (outpace.DeviceArray, view(x).shape, name.lower())
            assert torch.equal(torch.from_dlpack(engine(y)[0]), view(x))


def test_a_dlpack_result_waits_for_its_stream(gpu, torch):
    engine = outpace.compile(identity(), device=gpu)
    x, ours, theirs = torch.zeros(1000, device=gpu), torch.cuda.Stream(), torch.cuda.Stream()
    engine(Foreign(x.add_(0)))  # loading a kernel would wait for the GPU
    with torch.cuda.stream(theirs):
        x.sum().item()
    with torch.cuda.stream(ours), held_stream(torch):
        x += 1
        (y,) = engine.run([Foreign(x)], stream=ours)
        assert not ours.query()
        with torch.cuda.stream(theirs):
            total = torch.from_dlpack(y).sum()
    theirs.synchronize()
    assert total.item() == 1000
    with pytest.raises(outpace.BadInputError, match="current stream"):
        engine.run([x], stream=ours)


@pytest.mark.parametrize("use", ["export", "call", "wait"])
def test_a_result_of_one_threads_default_stream_is_finished_for_another(gpu, torch, use):
    """The handle 2 names another stream in each thread."""
    engine = outpace.compile(identity(), device=gpu)
    x, side = torch.zeros(1000, device=gpu), torch.cuda.Stream()
    engine(Foreign(x.add_(0).fill_(0)))  # loading a kernel would wait for the GPU
    with torch.cuda.stream(side):
        torch.cuda._sleep(1)
        x.sum().item()
    torch.cuda.synchronize()

    def produce():
        with torch.cuda.stream(torch.cuda.ExternalStream(2)):
            torch.cuda._sleep(500_000_000)  # cycles; a stream that is held could not be waited for
            x.fill_(1)
            return engine.run([Unordered(x)], stream=2)[0]

    with ThreadPoolExecutor(1) as producer, torch.cuda.stream(side):
        y = producer.submit(produce).result()
        if use == "call":
            (y,) = engine(y)
        if use == "wait":
            engine.wait()
        assert torch.from_dlpack(Unordered(y) if use == "wait" else y).sum().item() == 1000


class Unordered(Foreign):
    """Its export waits for nothing."""

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options | {"stream": -1})
