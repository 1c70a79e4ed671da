"""What the estimators share: their base classes, the checks of their input, and fitting review."""
