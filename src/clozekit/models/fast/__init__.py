"""The fast path: BERT-shaped models on rows packed end to end, and the kernels that it uses."""
