"""Commands that read a run: eval, inspect and export."""
