"""One small adapter per AWS API."""
