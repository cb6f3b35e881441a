"""Numbers to findings. Each rule is one file, which `engine` finds by itself."""
