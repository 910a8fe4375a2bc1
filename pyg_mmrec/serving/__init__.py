"""Requests and updates on a saved run. Answering a request imports no torch."""
