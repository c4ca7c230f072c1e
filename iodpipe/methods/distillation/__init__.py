"""FaCHD's first stage: cross-head distillation from two frozen teachers."""
