"""Measuring any classifier and its labels: check, evaluate, cross-validate and suggest."""
