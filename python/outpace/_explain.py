"""Where the time of a run goes, beside the framework's."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from . import _arrays
from ._build import Model, Options, one_or_many
from ._compile import compile
from ._engine import Engine, by_position_and_name
from ._errors import BadInputError, Error, UnsupportedError


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What `outpace explain` prints as `text`, and writes as JSON in `data`."""

    engine: Engine
    text: str
    data: dict[str, Any]

    def __str__(self) -> str:
        return self.text


def explain(
    model: Model,
    inputs: Any,
    *,
    duration: float = 1.0,
    html: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Unpack[Options],
) -> Explanation:
    """Compiles a model, and times each module beside PyTorch, or for an ONNX model beside onnxruntime.

    Args:
        model: A `torch.nn.Module`, or the path, bytes or `onnx.ModelProto` of an ONNX model.
        inputs: A tuple or list of them, a dictionary of them by name, or the only one.
        duration: About how many seconds to measure each side for.
        html: Where to write the report as a page.
        quiet: Whether to print nothing.
        options: Those of `compile`.
    """
    if not 0 < duration < float("inf"):
        raise BadInputError(f"`duration` is a positive number of seconds, not {duration}.")
    if options.get("operators"):
        raise UnsupportedError("`explain` runs in another process, which takes `plugins` but no `operators`.")
    plugins = options["plugins"] = list(one_or_many(options.get("plugins", ())))
    with tempfile.TemporaryDirectory(prefix="outpace-") as name:
        folder = Path(name)
        if _arrays.is_instance(model, "torch.nn", "Module"):
            from ._torch.module_times import compile_and_time

            engine, tensors, times = compile_and_time(model, inputs, options, duration)
            (folder / "times.json").write_text(json.dumps(times))
            against = "times.json"
        else:
            options.setdefault("samples", [inputs])
            engine, against = compile(model, **options), "onnxruntime"
            tensors = list(engine._in_graph_order(*by_position_and_name(inputs)))
        if any(tensor is not None for tensor in tensors[len(engine.inputs) :]):
            raise BadInputError("`explain` runs the model with its initializers as they are stored.")
        engine.save(folder / "model")
        np.savez(folder / "inputs.npz", *map(as_numpy, tensors[: len(engine.inputs)]))
        arguments = [
            "model",
            "--input=inputs.npz",
            "--json=report.json",
            f"--against={against}",
            f"--duration={duration}",
        ]
        arguments += [f"--device={engine.device}", f"--threads={options.get('threads', 0)}", "--no-baseline"]
        arguments += [f"--plugin={Path(plugin).resolve()}" for plugin in plugins]
        arguments += [f"--html={Path(html).resolve()}"] if html else []
        text = run_explain(arguments, folder)
        explanation = Explanation(engine, text, json.loads((folder / "report.json").read_bytes()))
    if not quiet:
        print(explanation, end="")
    return explanation


def as_numpy(tensor: Any) -> Any:
    array = np.asarray(_arrays.on_host(tensor))
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def run_explain(arguments: list[str], folder: Path) -> str:
    # The command runs in another folder, where relative entries of the path would mean something else.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", "outpace", "explain", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", check=False
    )
    if done.returncode != 0:
        raise (BadInputError if done.returncode == 2 else Error)(done.stderr.strip())
    return done.stdout
