"""Whose work is whose: the calls, modules, phases and steps of a trace, and its calling tree."""
