"""Folders, zip files, text and tables, as people really save them."""
