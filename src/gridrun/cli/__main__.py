"""`grid`, for a caller that knows this Python and has no PATH, as ssh's ProxyCommand."""

from gridrun.cli.main import main

if __name__ == "__main__":
    main()
