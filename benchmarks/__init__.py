"""Speed and accuracy measurements. docs/speed.md and docs/accuracy.md hold their figures."""
