"""Private. The HTTP client, and the SDK that `gridrun.__all__` exports."""
