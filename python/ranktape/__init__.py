"""The parts of ranktape that run inside a job's Python processes.

The launcher loads them through `_boot`, so scripts never import this package.
"""
