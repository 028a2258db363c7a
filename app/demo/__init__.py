"""The demo: a sample shop and CRM behind the real gateway, and a scripted model for those who have no key."""
