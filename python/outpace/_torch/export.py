"""From a PyTorch module that takes and returns a flat list of tensors to an engine."""

import functools
import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import OutputKind

from .._build import Options, build
from .._engine import Engine
from .._errors import Error, UnsupportedError
from .precision import consistent_tf32
from .snapshot import restored
from .state import refuse_state

try:
    from onnxscript import ir, optimizer, version_converter
    from torch.onnx._internal.exporter import _core as exporter
    from torch.onnx._internal.exporter import _fx_passes as passes
    from torch.onnx._internal.exporter._dynamic_shapes import convert_str_to_export_dim
    from torch.onnx._internal.exporter._flags import set_onnx_exporting_flag

    from . import assertions
    from .guards import Guards
    from .indices import add_index_checks
    from .translations import OPSET, decompositions, translations
except ImportError as error:
    raise ImportError(f"{error}. PyTorch's exporter needs it: pip install 'outpace[torch]'") from error

# The exporter, and the settings that are changed around it, belong to the whole process.
EXPORTER_LOCK = threading.RLock()


class Export(NamedTuple):
    """The model's last outputs are the new values of the inputs at the places `written`."""

    model: Any
    written: list[int]


def export(
    module: Any, tensors: Sequence[Any], axes: Sequence[Mapping[int, str]] = (), names: Sequence[str] = ()
) -> Export:
    """The ONNX model of `module(*tensors)`. `axes` names the dynamic axes of the tensors called `names`."""
    with EXPORTER_LOCK, quiet_exporter(), consistent_tf32(), torch.inference_mode(False), torch.no_grad():
        # Given two examples that share memory, the exporter would assume that they always do.
        distinct = tuple(tensor.detach().clone() for tensor in tensors)
        try:
            # With that setting, an axis can be dynamic although its example has an extent of 1.
            with torch.fx.experimental._config.patch(backed_size_oblivious=True):
                return convert(module, distinct, axes, names)
        except Error:
            raise
        except Exception as error:  # the module's own code runs here too
            raise UnsupportedError(f"PyTorch cannot export this: {root_cause(error)}") from error


@set_onnx_exporting_flag
def convert(
    module: Any, tensors: tuple[Any, ...], axes: Sequence[Mapping[int, str]], names: Sequence[str]
) -> Export:
    """The stages of `torch.onnx.export`, which would drop the guards, assertions and writes.

    Its optimizer is left out: it takes long, and does nothing that Outpace does not.
    """
    named = (tuple(dict(one) or None for one in axes),) if any(axes) else None
    dynamic_shapes = convert_str_to_export_dim(named)[0]
    captured = functools.partial(capture, module, tensors, dynamic_shapes)
    guards = Guards(captured, lower, module, tensors) if named else None
    if guards and guards.squeezed:
        fixed = {axes[place][axis] for place, axis in guards.squeezed}
        others = [{axis: name for axis, name in one.items() if name not in fixed} for one in axes]
        return convert(module, tensors, others, names)
    program = guards.program if guards else lower(captured())
    assertions.drop_assertions_on_shapes(program)
    written = return_writes(program.graph_signature)
    onnx = exporter._exported_program_to_onnx_program(program, registry=translations())
    outputs = onnx.model.graph.outputs
    outputs[:] = [*outputs[len(written) :], *outputs[: len(written)]]
    if guards:
        assertions.add_guards(onnx.model.graph, guards, names)
    assertions.make_assertions_needed(onnx.model)
    version_converter.convert_version(onnx.model, OPSET, fallback=True)
    if named:
        onnx._rename_dynamic_axes(named)
    optimizer.remove_unused_nodes(onnx.model)
    return Export(onnx.model, written)


def return_writes(signature: Any) -> list[int]:
    """Makes the new values of inputs the first outputs, and gives the places of those inputs."""
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        refuse_state(changed)
    writes = [spec for spec in signature.output_specs if spec.kind is OutputKind.USER_INPUT_MUTATION]
    for spec in writes:
        spec.kind = OutputKind.USER_OUTPUT
    return [signature.user_inputs.index(spec.target) for spec in writes]


def capture(module: Any, tensors: tuple[Any, ...], dynamic_shapes: Any) -> Any:
    """After a failure, the exporter would try again through Dynamo, which disturbs `torch.compile`."""
    with restored(module):  # a trace would leave fake tensors in its attributes
        return torch.export.export(
            module,
            tensors,
            dynamic_shapes=dynamic_shapes,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )


def lower(program: Any) -> Any:
    """Decomposes the program into ops that have translations."""
    add_index_checks(program)
    lowered = program.run_decompositions(decompositions())
    passes.insert_type_promotion_nodes(lowered.graph_module)
    return lowered


def engine_of(model: Any, options: Options) -> Engine:
    """Builds through a file with external data, since one ONNX message cannot exceed 2 GB."""
    with tempfile.TemporaryDirectory(prefix="outpace-") as folder:
        path = Path(folder, "model.onnx")
        ir.save(model, path, external_data="model.onnx.data")
        return build(path, options)


def device_of(tensors: Sequence[Any]) -> Any:
    return next((tensor.device for tensor in tensors if tensor.is_cuda), torch.device("cpu"))


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """The exporter warns of its own deprecations and unused packages, and logs errors that it also raises."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("torch.onnx", "torch.export", "torch._subclasses")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield
