"""Saving, merging and versioning of templates and the shared layout."""
