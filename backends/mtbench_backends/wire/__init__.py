"""Bytes on the wire: dialects, providers, failures, prices and HTTP."""
