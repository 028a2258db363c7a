"""Real servers for the tests: the gateway, a mock backend, Redis and a faulty proxy."""
