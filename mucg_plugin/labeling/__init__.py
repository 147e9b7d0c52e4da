"""Pseudo-labeling algorithms, as pure functions of tensors."""
