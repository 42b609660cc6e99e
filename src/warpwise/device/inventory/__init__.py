"""The devices of this machine: finding them, describing them, and choosing one."""
