"""The `torch.compile` integration."""
