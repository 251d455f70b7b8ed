outpace_module(simplify outpace_onnx)
