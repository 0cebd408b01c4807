"""The only code that imports Ray. Start Ray through `connection`, which keeps it offline."""
