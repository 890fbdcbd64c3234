"""The gate on chat logs and large sets."""
