"""ONNX graphs, written straight from the weights.

torch's exporter would take a minute for each model, and would give the stock forward pass, with its padding.
These graphs pack their rows as the fast path does, and use ONNX Runtime's fused kernels.
"""
