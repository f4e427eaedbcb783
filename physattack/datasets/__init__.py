"""Labelled data sets, in the layouts that people keep them in."""
