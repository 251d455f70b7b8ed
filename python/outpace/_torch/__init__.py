"""The PyTorch front end: `module` serves `outpace.compile`, `partition` serves `torch.compile`, and both
reach ONNX through `export`.
"""
