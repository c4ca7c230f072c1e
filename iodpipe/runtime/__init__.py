"""Devices, leases and distributed processes."""

SERVER_VARIABLE = "IODPIPE_SERVER"
"""The folder of a local run's sockets, which only this user can enter."""
