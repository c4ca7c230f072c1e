"""From old models' detections to a student's labels. No torch."""
