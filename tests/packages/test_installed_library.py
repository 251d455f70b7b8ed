import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from small_models import noise, rms_norm, with_custom_node

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_exports_exactly_what_the_header_declares(prefix, run):
    header = re.sub(r"/\*.*?\*/", "", (prefix / "include/outpace/outpace.h").read_text(), flags=re.DOTALL)
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", next(prefix.rglob("liboutpace.so")))
    for_hosts = ("CreateEpFactories", "ReleaseEpFactory", "TRITONBACKEND_Model")
    assert {name for name in symbols.split() if not name.startswith(for_hosts)} == set(
        re.findall(r"\b(outpace_\w+)\(", header)
    )


def test_the_examples_agree_with_onnxruntime(prefix, compiled, run, tmp_path):
    run(prefix / "bin/outpace", "demo", "-o", "demo.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "demo.onnx")
    pixels = np.resize(np.arange(255, dtype=np.float32) / 255, session.get_inputs()[0].shape)
    (scores,) = session.run(None, {"image": pixels})
    expected = f"class {scores.argmax()} of {scores.size}\n"

    run("cmake", "-S", EXAMPLES, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert run("build/classify_c", "demo.onnx") == expected
    assert run("build/classify_cpp", "demo.onnx") == expected * 2
    assert run(compiled(EXAMPLES / "classify.c"), "demo.onnx") == expected
    assert run(sys.executable, EXAMPLES / "classify.py", "demo.onnx") == expected

    onnx.save(with_custom_node("RmsNorm"), tmp_path / "custom.onnx")
    np.save(tmp_path / "x.npy", x := noise(3, 40))
    run(
        prefix / "bin/outpace",
        "run",
        "custom.onnx",
        "-i",
        "x.npy",
        "-o",
        "out",
        "--plugin",
        "build/rms_norm.so",
    )
    normalized = rms_norm(np.maximum(x, 0), 1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "out/output_0.npy"), normalized + x, rtol=1e-5)
