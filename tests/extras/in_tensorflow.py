"""Compiles TensorFlow's models in each form that they come in, and compares with TensorFlow."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_raises_regex

import outpace
from pages import run_snippets

keras.utils.set_random_seed(0)
IMAGE, BIAS = (
    np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((3, 8, 8, 3), (3, 4))
)


def check(model, inputs, expected, examples=None):
    engine = outpace.compile(model, examples, precision="fp32")
    assert sorted(port.name for port in engine.inputs) == sorted(inputs), engine
    assert [port.name for port in engine.outputs] == sorted(expected), engine
    for port, actual in zip(engine.outputs, engine.run(inputs), strict=True):
        assert_allclose(actual, expected[port.name], rtol=1e-4, atol=1e-5)


def check_a_network_in_every_form():
    image, bias = keras.Input((8, 8, 3), name="image"), keras.Input((4,), name="bias")
    features = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(keras.layers.Conv2D(4, 3)(image)))
    scores = keras.layers.Softmax()(keras.layers.GlobalAveragePooling2D()(features) + bias)
    model = keras.Model([image, bias], {"scores": scores, "features": features})
    model.save("network.keras")
    model.export("saved", verbose=False)
    loaded = tf.saved_model.load("saved")
    for form in (model, "network.keras", Path("saved"), loaded, loaded.signatures["serve"]):
        check(form, {"image": IMAGE, "bias": BIAS}, model([IMAGE, BIAS]))


def check_models_that_declare_no_inputs():
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return self.dense(x), x

    @tf.function
    def function(x, y):
        return {"x": x * 2 if tf.reduce_sum(y) > 0 else x - y}

    model = Subclassed()
    check(model, {"input_0": BIAS}, {"output_0": model(BIAS)[0], "output_1": BIAS}, examples=BIAS[:1])
    for y in (abs(BIAS), -abs(BIAS)):
        check(
            function, {"x": BIAS, "y": y}, {"x_output": function(BIAS, y)["x"]}, examples={"x": BIAS, "y": y}
        )
    with assert_raises_regex(outpace.BadInputError, "example inputs"):
        outpace.compile(function)


def check_refusals():
    Path("broken.keras").write_text("not a model")
    with assert_raises_regex(outpace.InvalidModelError, "broken.keras"):
        outpace.compile("broken.keras")
    with assert_raises_regex(outpace.UnsupportedError, "Lgamma"):
        outpace.compile(tf.function(lambda x: tf.math.lgamma(x)), BIAS)
    total = tf.Variable(BIAS)
    for update in (
        lambda x: total.assign_add(x) * 2,
        lambda x: total.assign(x) * 2,
        lambda x: total[0].assign(x[0]) * 2,
    ):
        with assert_raises_regex(outpace.UnsupportedError, "changes a variable"):
            outpace.compile(tf.function(update), BIAS)


check_a_network_in_every_form()
check_models_that_declare_no_inputs()
check_refusals()
run_snippets("tensorflow.md")
