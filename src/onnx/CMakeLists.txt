outpace_module(onnx outpace_reference)
outpace_tests(onnx outpace_onnx)
