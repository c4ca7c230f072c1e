"""Devices, leases and distributed processes."""
