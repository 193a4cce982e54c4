"""Carries out a plan: one pass writes the lifted, intermediates and marked functions."""
