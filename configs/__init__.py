"""The shipped gin presets, task files and sweep files."""
