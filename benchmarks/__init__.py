"""The measurements behind the manual: `python -m benchmarks --help`."""
