"""The default method, whole: its presets, views, head and reranker. `classifier.py` is the place to start."""
