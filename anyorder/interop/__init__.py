"""Adapters for other libraries. Each module imports its own library, and the core imports none."""
