"""The report in a terminal: a screen or two, to be read from the top down."""
