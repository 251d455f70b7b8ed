"""Where the real models come from. Exports are kept in the build folder until their script changes."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from export_cache import export_once

HERE = Path(__file__).resolve().parent

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "speech": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
DOWNLOAD = "import sys, huggingface_hub; print(huggingface_hub.hf_hub_download(*sys.argv[1:]))"


def run(*command):
    environment = os.environ | {"OMP_NUM_THREADS": "2"}  # exporters may run side by side
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


@dataclass(frozen=True)
class ModelFiles:
    build_folder: Path
    weights: str  # "hub" or "seeded"

    def path(self, name):
        if name == "keras":
            return self.exported("keras_export.py", name, self.python("tensorflow"))
        if self.weights == "hub" and name in PUBLISHED:
            return Path(run(self.python("exporters"), "-c", DOWNLOAD, *PUBLISHED[name]))
        return self.exported("torch_exports.py", name, self.python("exporters"), name, self.weights)

    def python(self, environment):
        installed = self.build_folder / environment / "bin/python"
        return installed if installed.exists() else sys.executable

    def exported(self, script, name, python, *arguments):
        model = self.build_folder / "real_models" / self.weights / f"{name}.onnx"
        return export_once(model, [HERE / script], lambda: run(python, HERE / script, *arguments, model))


def onnxruntime_session(path, *, optimized=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), 4)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
