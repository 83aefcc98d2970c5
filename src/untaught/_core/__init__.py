"""What the models share: input, row blocks, iteration, progress and reports."""
