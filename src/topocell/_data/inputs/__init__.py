"""What TopACT and its evaluation read: slides, references, masks and ground truth."""
