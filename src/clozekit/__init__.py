"""Few-shot text classification with pretrained language models."""

import lazy_loader

__version__ = "0.1.0"

# Importing torch takes seconds, so each name in __init__.pyi is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
