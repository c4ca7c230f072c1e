"""Atomic files, digests, format versions, and the store that holds every artifact."""
