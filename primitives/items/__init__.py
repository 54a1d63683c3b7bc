"""The types of items, and where the fields of a struct lie."""
