"""Pretrained models: loading them, their forward pass, and the one training loop."""
