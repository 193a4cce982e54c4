"""Reads one function, and plans where each of its lifted names becomes an unknown."""
