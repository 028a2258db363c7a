"""The model providers, behind the `Models` port. `gateway.ModelGateway` is the way in."""
