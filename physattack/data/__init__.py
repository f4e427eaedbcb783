"""Labelled photos: reading them, naming their classes and splitting their drives."""
