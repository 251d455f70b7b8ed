"""Names and paths that would steer a terminal, or forge a line of output."""

import numpy as np
import onnx
import pytest
from onnx import helper

import outpace
from small_models import FLOAT, model_of, noise

NAME = "é\nFORGED\r\x1b[2J\x9b\u202e"
SHOWN = r"é\nFORGED\x0d\x1b[2J\u009b\u202e"


def model_with(op_type):
    x, y, w = (NAME + letter for letter in "xyw")
    node = helper.make_node(op_type, [x, w], [y], f"/{NAME}/{NAME}")
    model = model_of([node], [(x, FLOAT, [2, 8])], [(y, FLOAT, [NAME, 8])], {w: noise(8, 8)})
    model.producer_name = NAME
    return model


def terminal_text(done):
    text = (done.stdout + done.stderr).decode()  # which fails on invalid UTF-8
    assert "\nFORGED" not in text
    assert not set(text) & set("\r\x1b\x9b\u202e")
    return text


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("inspect MODEL", 0),
        ("inspect MODEL --graph --plan", 0),
        ("build MODEL -o OUT", 0),
        ("run MODEL -i x.npy -o OUT", 0),
        ("verify MODEL", 0),
        ("bench MODEL --duration 0 --steps", 0),
        ("explain MODEL --duration 0 --all", 0),
        ("diff MODEL MODEL --duration 0 --all", 0),
        ("simplify MODEL -o OUT", 0),
        ("trtexec --onnx=MODEL --duration=0 --warmUp=0 --dumpProfile --dumpOutput --dumpLayerInfo", 0),
        ("verify OUT", 2),
        ("run MODEL -i wrong.npy -o out", 2),
        ("build MODEL -o out --keep-fp32 OUT2", 2),
        ("simplify MODEL -o out --to OUT", 2),
        ("trtexec --onnx=OUT", 1),
        ("OUT", 2),
    ],
)
def test_commands_show_them_as_text(commands, line, status):
    model = NAME + "\udcff.onnx"
    onnx.save(model_with("MatMul"), model)
    np.save("x.npy", noise(2, 8))
    np.save("wrong.npy", noise(3))
    done = commands.start(*(word.replace("MODEL", model).replace("OUT", NAME) for word in line.split()))
    assert SHOWN in terminal_text(done)
    assert done.returncode == status


def test_a_list_of_refusals_keeps_its_own_lines(commands):
    onnx.save(model_with(NAME), "m.onnx")
    lines = terminal_text(commands.start("build", "m.onnx", "-o", "out")).splitlines()
    assert lines[0] == "error: the model has 1 unsupported node:"
    assert lines[1].startswith(f"  {SHOWN} '/{SHOWN}/{SHOWN}'")
    assert SHOWN in terminal_text(commands.start("inspect", "m.onnx"))
    assert SHOWN in terminal_text(commands.start("simplify", "m.onnx", "-o", "out"))
    with pytest.raises(outpace.UnsupportedError) as refusal:
        outpace.compile("m.onnx")
    assert str(refusal.value).splitlines()[1:] == lines[1:]
