"""Data structures that several packages share."""
