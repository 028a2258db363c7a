"""Commands that measure the gateway. They run from a checkout and are not installed."""
