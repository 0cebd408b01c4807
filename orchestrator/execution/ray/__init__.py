"""The only code that imports Ray. Import `connection` first: Ray reads its switches on import."""
