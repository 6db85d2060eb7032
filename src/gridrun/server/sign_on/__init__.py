"""Single sign-on by OpenID Connect. Only `provider` and `tokens` know the protocol."""
