"""Incremental object detection.

Boxes are `x1, y1, x2, y2` everywhere: continuous pixels from the top left corner of the upright image,
so that a box over the whole of a 4 × 3 image is `0, 0, 4, 3`.
"""

import os

__version__ = "0.1.0"

WORKFLOW = os.path.join(os.path.dirname(__file__), "workflow", "pipeline.smk")
"""For a Snakefile's `include` or `module`."""
