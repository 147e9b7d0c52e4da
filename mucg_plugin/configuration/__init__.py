"""The meaning and validation of configs. `apis/config.py` loads them."""
