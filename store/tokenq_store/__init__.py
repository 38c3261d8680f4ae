"""The only code that knows Redis or SQL."""
