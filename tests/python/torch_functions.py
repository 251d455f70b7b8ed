"""For the tests of PyTorch's ways in."""

import outpace


def as_module(torch, function):
    """Its `forward` has the function's parameters."""
    module = torch.nn.Module()
    module.forward = function
    return module


def compile_function(torch, function, *examples, **options):
    return outpace.compile(as_module(torch, function), examples, precision="fp32", tune=False, **options)
