"""The files that users write: protocols and model cards."""
