"""Stored files: the volume and bucket back ends, their key layout, and the requests that refer to stored files."""
