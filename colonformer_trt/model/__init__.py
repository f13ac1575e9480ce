"""ColonFormer in PyTorch, and its checkpoints."""
