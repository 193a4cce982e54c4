"""Constrained minimisation with exact sparse first and second derivatives."""
