"""Tables as users bring them, and the rows that models read."""
