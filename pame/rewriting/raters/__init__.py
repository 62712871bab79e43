"""Training the empathy scorer and the dialog-act classifier."""
