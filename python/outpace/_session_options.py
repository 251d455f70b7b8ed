"""onnxruntime's providers and session options in Outpace's terms.

An option that changes results is honoured or refused. One that only tunes onnxruntime's speed, memory or
logs, or that allows it an approximation, has nothing to act on here.
"""

import fnmatch
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _session_probes
from ._arrays import is_instance
from ._build import Options, is_available
from ._errors import BadInputError, UnsupportedError

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, "TensorrtExecutionProvider")

Provider = str | tuple[str, Mapping[str, Any]]

HONOURED = ("device_id", "use_tf32", "user_compute_stream", "trt_fp16_enable", "trt_bf16_enable")
WITHOUT_EFFECT = (
    "*_mem_limit",
    "*cuda_graph*",
    "*cudnn*",
    "arena_extend_strategy",
    "do_copy_in_default_stream",
    "enable_skip_layer_norm_strict_mode",
    "external_data_loader_reading_threads",
    "fuse_conv_bias",
    "gpu_external_*",
    "has_user_compute_stream",
    "prefer_nhwc",
    "sdpa_kernel",
    "tunable_op_*",
    "use_ep_level_unified_stream",
    "trt_*build*",
    "trt_*cache*",
    "trt_*ep_context*",
    "trt_auxiliary_streams",
    "trt_context_memory_sharing_enable",
    "trt_dump_subgraphs",
    "trt_engine_hw_compatible",
    "trt_int8_*calibration*",
    "trt_layer_norm_fp32_fallback",
    "trt_max_*",
    "trt_min_subgraph_size",
    "trt_op_types_to_exclude",
    "trt_profile_*",
    "trt_sparsity_enable",
    "trt_tactic_sources",
)
REFUSED_CONFIG = {
    "session.set_denormal_as_zero": "Outpace does not flush denormal numbers to zero",
    "ep.context_enable": "Outpace writes no context model; use `session.engine.save`",
}
DATA_FOLDER_CONFIG = "session.model_external_initializers_file_folder_path"


class ProviderChoice(NamedTuple):
    device: str
    precision: str | None = None
    stream: int | None = None


def choose_provider(
    providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None, device: object
) -> ProviderChoice:
    """The first provider that can be used. If none can, the last, so that compiling says why.

    A `device` other than None takes the place of that choice, with the settings of the first GPU provider.
    """
    listed = with_settings(providers, options)
    # onnxruntime gives the nodes that TensorRT declines to CUDA, so its demand holds for either.
    exact = any(not is_on(settings.get("use_tf32", 1)) for name, settings in listed if name in GPU_PROVIDERS)
    known = [(name, settings) for name, settings in listed if name in (CPU_PROVIDER, *GPU_PROVIDERS)]
    if device is None:
        if not known:
            logging.getLogger("outpace").warning(
                "Outpace stands in for none of %s, and uses the CPU.", providers
            )
            return ProviderChoice("cpu")
        name, settings = next((one for one in known if is_available(device_of(*one))), known[-1])
        device = device_of(name, settings)
    else:
        settings = next((settings for name, settings in known if name != CPU_PROVIDER), {})
    text = str(device).lower()
    if text == "cpu" or (text == "auto" and not is_available("cuda")):
        return ProviderChoice(text)
    refuse_unknown(settings)
    return ProviderChoice(text, precision_of(settings, exact), stream_of(settings))


def with_settings(
    providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None
) -> list[tuple[str, Mapping[str, Any]]]:
    if not options:
        return [(one, {}) if isinstance(one, str) else one for one in providers]
    names = [one for one in providers if isinstance(one, str)]
    if not len(names) == len(providers) == len(options):
        raise BadInputError("with `provider_options`, `providers` is a list of as many names.")
    return list(zip(names, options, strict=True))


def device_of(name: str, settings: Mapping[str, Any]) -> str:
    return "cpu" if name == CPU_PROVIDER else f"cuda:{settings.get('device_id', 0)}"


def is_on(value: object) -> bool:
    """onnxruntime turns each value into text."""
    return str(value).lower() not in ("", "0", "false")


def refuse_unknown(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if is_on(value) and not any(fnmatch.fnmatchcase(name, one) for one in HONOURED + WITHOUT_EFFECT):
            raise UnsupportedError(f"Outpace cannot honour the provider option {name!r}. Leave it out.")


def precision_of(settings: Mapping[str, Any], exact: bool) -> str | None:
    for precision in ("fp16", "bf16"):
        if is_on(settings.get(f"trt_{precision}_enable", 0)):
            return precision
    return "fp32" if exact else None


def stream_of(settings: Mapping[str, Any]) -> int | None:
    handle = str(settings.get("user_compute_stream", 0))
    if not handle.isdecimal():
        raise BadInputError(f"`user_compute_stream` is the number of a stream's handle, not {handle!r}.")
    return int(handle) or None


def options_from(session_options: Any) -> Options:
    """The session options that do not depend on the model's names."""
    options: Options = {"threads": getattr(session_options, "intra_op_num_threads", 0)}
    if not is_instance(session_options, "onnxruntime", "SessionOptions"):
        return options
    for key, reason in REFUSED_CONFIG.items():
        if is_on(config_entry(session_options, key)):
            raise UnsupportedError(f"the session option {key!r} cannot be honoured: {reason}.")
    if getattr(session_options, "has_providers", bool)():
        raise UnsupportedError("providers in the session options cannot be read. Give them as `providers`.")
    _session_probes.refuse_external_initializers(session_options)
    if folder := config_entry(session_options, DATA_FOLDER_CONFIG):
        options["data_folder"] = folder
    return options


def config_entry(session_options: Any, key: str) -> str:
    try:
        return str(session_options.get_session_config_entry(key))
    except RuntimeError:
        return ""
