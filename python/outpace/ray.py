"""Engines in Ray: a predictor for Ray Data, and a deployment for Ray Serve. Ray does all the scheduling."""

import asyncio
import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from . import _rows
from ._build import Model, Options
from ._compile import compile
from ._engine import Engine
from ._errors import BadInputError, Error

try:
    import ray
    from ray import serve
    from starlette.responses import JSONResponse
except ImportError as error:
    raise ImportError(f"{error}. outpace.ray needs it: pip install 'outpace[ray]'") from error

__all__ = ["Predictor", "deployment"]


def _engine_of_worker(model: Model, options: Options) -> Engine:
    """On the GPU or the cores that Ray gave this worker."""
    assigned: Options = {}
    if ray.is_initialized() and (context := ray.get_runtime_context()).worker.mode == ray.WORKER_MODE:
        resources = context.get_assigned_resources()
        assigned["device"] = "cuda" if resources.get("GPU") else "cpu"
        assigned["threads"] = max(1, math.floor(resources.get("CPU", 1)))
    return compile(ray.get(model) if isinstance(model, ray.ObjectRef) else model, **assigned | options)


class Predictor:
    """A class for `Dataset.map_batches`. Each worker compiles the model once.

    A batch's result has the model's outputs, and the columns that are not its inputs.

    Args:
        model: What `outpace.compile` takes, or a reference to that from `ray.put`.
        columns: The column for each input that has another name, by input.
        options: Those of `outpace.compile`.
    """

    def __init__(
        self, model: Model, *, columns: Mapping[str, str] | None = None, **options: Unpack[Options]
    ) -> None:
        self.engine = _engine_of_worker(model, options)
        self._columns = {port.name: port.name for port in self.engine.inputs}
        if unknown := [name for name in columns or () if name not in self._columns]:
            raise BadInputError(
                f"there is no input '{unknown[0]}'. The inputs are: {', '.join(self._columns)}."
            )
        self._columns.update(columns or {})

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [column for column in self._columns.values() if column not in batch]:
            raise BadInputError(f"there is no column '{missing[0]}'. The columns are: {', '.join(batch)}.")
        _rows.refuse_overrides(self.engine, batch)
        inputs = _rows.columns_for(
            self.engine, {name: batch[column] for name, column in self._columns.items()}
        )
        others = {column: batch[column] for column in batch if column not in self._columns.values()}
        return others | _rows.run_rows(self.engine, inputs)


class _Replica:
    def __init__(self, model: Model, max_batch_size: int, wait_seconds: float, options: Options) -> None:
        self._engine = _engine_of_worker(model, options)
        self._run_batch.set_max_batch_size(max_batch_size)
        self._run_batch.set_batch_wait_timeout_s(wait_seconds)

    async def predict(self, inputs: Mapping[str, Any]) -> _rows.Columns:
        if not isinstance(inputs, Mapping):
            raise BadInputError("a request holds the inputs by name.")
        result: _rows.Columns | Error = await self._run_batch(_rows.columns_for(self._engine, inputs))
        if isinstance(result, Error):
            raise result
        return result

    async def __call__(self, request: Any) -> Any:
        try:
            outputs = await self.predict(await request.json())
        except ValueError as error:  # bad input, or bad JSON
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({name: _as_json(array) for name, array in outputs.items()})

    @serve.batch
    async def _run_batch(self, requests: list[_rows.Columns]) -> list[_rows.Columns | Error]:
        return await asyncio.to_thread(_rows.run_together, self._engine, requests)


def _as_json(array: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    values = array.astype(object)
    values[~np.isfinite(array)] = None
    return values.tolist()


def deployment(
    model: Model,
    *,
    max_batch_size: int = 32,
    batch_wait_timeout_s: float = 0.002,
    deployment_options: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Any:
    """An application for `serve.run` that joins requests into batches.

    It has a replica, with one engine, on each GPU of the cluster, or else one replica on a CPU.

    Args:
        model: What `outpace.compile` takes.
        max_batch_size: The most requests in one batch.
        batch_wait_timeout_s: How long the first request of a batch waits for others.
        deployment_options: Those of `serve.deployment`, such as `num_replicas`, which override the above.
        options: Those of `outpace.compile`.
    """
    if max_batch_size < 1 or batch_wait_timeout_s < 0:
        raise BadInputError("`max_batch_size` must be positive, and `batch_wait_timeout_s` not negative.")
    if not ray.is_initialized():
        raise BadInputError("call ray.init() first, since the replicas depend on the cluster's GPUs.")
    gpus = 0 if options.get("device") == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    settings: dict[str, Any] = {"name": "outpace", "max_ongoing_requests": 2 * max_batch_size}
    settings |= deployment_options or {}
    if gpus:
        settings["ray_actor_options"] = {"num_gpus": 1} | settings.get("ray_actor_options", {})
        if "autoscaling_config" not in settings:
            settings.setdefault("num_replicas", gpus)
    return serve.deployment(**settings)(_Replica).bind(model, max_batch_size, batch_wait_timeout_s, options)
