"""Figures, image grids, tables and HTML pages."""
