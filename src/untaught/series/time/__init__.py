"""When a series was observed: its labels and its calendar."""
