"""The HTML views: single files that work offline."""
