"""Terminal, JSON and HTML views. They compute nothing."""
