"""Runs a model with one float32 input, and prints the largest output: python classify.py model.onnx"""

import sys

import numpy as np

import outpace

engine = outpace.compile(sys.argv[1])
shape = [extent if isinstance(extent, int) else 1 for extent in engine.inputs[0].shape or ()]
pixels = np.resize(np.arange(255, dtype=np.float32) / 255, shape)
scores = engine(pixels)[0]
print(f"class {scores.argmax()} of {scores.size}")
