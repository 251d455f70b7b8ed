"""`compile` and `load`, which hand a model to its front end."""

import os
import pathlib
from typing import Any, Unpack

from ._arrays import is_instance
from ._build import DynamicAxes, Model, Options, build, calibrates
from ._engine import Engine, Path
from ._errors import BadInputError


def compile(
    model: Model,
    example_inputs: Any = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
    **options: Unpack[Options],
) -> Engine:
    """Compiles a model into an engine. Ctrl-C stops it.

    Args:
        model: The path or the bytes of an ONNX file or an engine file, an `onnx.ModelProto`, a
            `torch.nn.Module`, or a SavedModel, Keras model or `tf.function`, loaded or by its path.
        example_inputs: For a framework's model: its arguments as a tuple or by name, or one tensor.
        dynamic_axes: For a module: the axes whose extents may vary, as in {"image": {0: "batch"}}.
        device: "auto", which is the default, "cpu", "cuda" or "cuda:N".
        precision: "fp32", "tf32", "fp16" or "bf16". By default tf32 from Ampere on, and otherwise fp32.
            "int8" and "fp8" quantize the model, and need `samples`.
        max_error: What quantizing may change of each output, relative to its spread. By default 0.2.
        shapes: Shapes to tune for, by input name, or a list of such sets. An extent may be a `range`,
            whose sizes are then planned ahead. Any other shape runs too.
        plan_memory: The most bytes to keep in plans for undeclared shapes, by default 1 GiB.
        threads: Of one call on the CPU, or by default 0 for all cores.
        seed: Makes the random numbers of the engine's calls reproducible. Without it they never repeat.
        tune: False skips timing the ways to carry out each step on a GPU.
        check: False skips comparing a tf32, fp16 or bf16 engine with float32 and promoting what diverges.
        pins: Nodes or modules to keep in float32, by name. "*" and "?" are wildcards.
        samples: Real inputs for that check or for calibration, each as `Engine.run` takes them.
        initializers: Arrays to take the place of the model's initializers of those names.
        weights: A safetensors or ONNX file whose tensors do that.
        input_formats: How the engine takes its inputs of floats, for all or by name: "float16", "bfloat16" or
            "uint8", and with ":hwc" after that, with the channels last.
        output_formats: The same for its outputs, without "uint8".
        mean: Of a "uint8" input, whose bytes become (byte / 255 * white - mean) / std. By default 0.
        std: By default 1. Like `mean`, it is one number or one for each channel.
        white: By default 1.
        data_folder: Where an ONNX model's external data is, if not beside its file.
        disable: Optimizations to switch off.
        operators: Custom operators, which take the place of a plug-in's of the same domain and name.
        plugins: Shared libraries of custom operators.
        cache: A folder for kernels and tactics in place of the usual one, or False for none.
        progress: Called with a phase, the steps done and their total. An exception from it stops the build.
    """
    if is_instance(model, "torch.nn", "Module"):
        from ._torch.module import compile_module

        return compile_module(model, example_inputs, dynamic_axes, options)
    if is_tensorflow_model(model) and dynamic_axes is None:
        from ._tensorflow import to_onnx

        model = to_onnx(model, example_inputs)
        if example_inputs is not None and not options.get("samples") and not calibrates(options):
            options["samples"] = [example_inputs]
    elif example_inputs is not None or dynamic_axes is not None:
        raise BadInputError("`example_inputs` and `dynamic_axes` are for PyTorch's modules.")
    return build(model, options)


def load(path: Path | bytes, **options: Unpack[Options]) -> Engine:
    """Loads what `Engine.save` or `outpace build` wrote. The options of `compile` override the file's."""
    return compile(path, **options)


def is_tensorflow_model(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        path = pathlib.Path(os.fsdecode(model))
        return path.suffix in (".h5", ".keras") or os.path.isfile(path / "saved_model.pb")  # noqa: PTH113
    return any(kind.__module__.partition(".")[0] in ("keras", "tensorflow") for kind in type(model).__mro__)
