"""Escapes that scan lines through the best minimum."""
