"""A plain script as a test: its `environment`, and one `trial` of it, `alone` or on ranks."""
