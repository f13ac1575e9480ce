"""The ctrt commands. Each parses, calls and prints; late imports keep --help quick."""
