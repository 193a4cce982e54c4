"""Stiff ordinary differential equations."""
