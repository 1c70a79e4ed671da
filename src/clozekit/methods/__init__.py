"""The other methods, as scikit-learn estimators: one file for each paper."""
