"""ONNX graphs, written straight from the weights.

They pack their rows as the fast path does. In int8, a graph from `torch.onnx.export` is either slower than
torch, or makes a row's answer depend on its batch. docs/development.md has the comparison.
"""
