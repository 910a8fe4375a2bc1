"""The run directory: its lifecycle, formats, exports and report."""
