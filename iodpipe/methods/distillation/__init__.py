"""Learning from frozen teachers: FaCHD's cross-head distillation, and the baselines ERD and LwF."""
