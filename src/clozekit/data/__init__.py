"""Labelled examples, callers' `X` and `y`, and splits. Needs no torch."""
