"""From detections to metrics. No torch."""
