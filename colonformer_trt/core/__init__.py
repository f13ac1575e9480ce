"""Errors, variants, frame formats and the bundle format."""
