"""Putting a fitted model to work: predicting for files, here or on Ray, distilling and exporting."""
