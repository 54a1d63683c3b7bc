"""`cb.ops.sort`. Keys travel with narrow indices, by which anything else is fetched at the end."""
