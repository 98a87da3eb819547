"""Training: the models, fitting and evaluation."""
