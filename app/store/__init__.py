"""The two stores behind the `Store` port."""
