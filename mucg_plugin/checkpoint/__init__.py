"""The checkpoint format: its schema, safe reading and validation."""
