"""Sampling, optimizers and the stages of training."""
