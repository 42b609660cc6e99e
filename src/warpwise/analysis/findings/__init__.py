"""Findings: what costs time, where, and what to try."""
