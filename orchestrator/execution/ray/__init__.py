"""The only code that imports Ray. Start it through `connection`, which sets its switches."""
