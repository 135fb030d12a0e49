"""The index of what depends on what. Removal checks, the items' pages and Health all read it."""
