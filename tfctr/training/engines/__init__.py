"""What takes the steps for the training loop, where the fused solver does not."""
