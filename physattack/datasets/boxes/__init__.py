"""The files of boxes that labelling tools write."""
