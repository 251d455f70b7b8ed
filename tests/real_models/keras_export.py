"""Converts a Keras network with tf2onnx: keras_export.py FILE."""

import sys

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers


def network():
    image = keras.Input((None, None, 3))
    x = layers.Conv2D(16, 3, strides=2, padding="same", use_bias=False)(image)
    skip = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.MaxPooling2D(3, strides=1, padding="same")(skip)
    x = layers.Conv2D(32, 3, dilation_rate=2, padding="same", activation="relu")(x)
    x = layers.SeparableConv2D(32, 3, dilation_rate=3, padding="same", activation="swish")(x)
    x = layers.Concatenate()([layers.Conv2D(16, 3, dilation_rate=6, padding="same")(x), skip])
    x = layers.Conv2DTranspose(16, 3, strides=2, padding="same", activation="relu")(x)
    pixels = layers.Conv2D(5, 1, activation="softmax")(layers.UpSampling2D(interpolation="bilinear")(x))
    return keras.Model(image, [pixels, layers.Dense(10)(layers.GlobalAveragePooling2D()(x))])


def main(path):
    keras.utils.set_random_seed(0)
    model, random = network(), np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign_add(random.uniform(-0.2, 0.2, weight.shape))
    signature = [tf.TensorSpec((None, None, None, 3), tf.float32, name="image")]
    tf2onnx.convert.from_function(tf.function(model), signature, opset=17, output_path=path)


if __name__ == "__main__":
    main(*sys.argv[1:])
