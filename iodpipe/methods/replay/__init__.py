"""FaCHD's second stage: prototypes, their drift, and retraining the classifier on them."""
