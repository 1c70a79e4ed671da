"""The ways of scoring classes that several methods or packages share."""
