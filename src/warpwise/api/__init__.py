"""The entry points that join running, recording and explaining."""
