"""Bytes on the wire: dialects, providers, failures, HTTP and batches."""
