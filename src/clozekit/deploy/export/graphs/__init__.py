"""ONNX graphs, written straight from the weights.

torch's exporter would take a minute for each model, and would give Transformers' padded forward pass.
These graphs pack their rows as the fast path does, and use ONNX Runtime's fused kernels.
"""
