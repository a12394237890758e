"""One task a file: what the label means, and so the loss, the link and the measures."""
