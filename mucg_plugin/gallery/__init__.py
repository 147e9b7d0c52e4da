"""Galleries: quantized features, their search, their file, and the "no match" threshold."""
