"""A file for each family: the methods that record its nodes, and the rules that
translate them."""
