"""Working out, for `init` alone, which sources a folder holds."""
