"""Printers, their calibration, and true-scale sheets."""
