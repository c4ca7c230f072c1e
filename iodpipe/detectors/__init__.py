"""One package per detector, found by its name, beside the parts that they share.

A package's `__init__` holds its `KIND` and imports no torch. Its `model` registers a subclass of `Detector`.
"""
