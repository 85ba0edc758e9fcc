"""A file for each family, with the keywords of its nodes."""
