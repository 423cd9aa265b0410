"""Calls into the real libraries, made on ranks. Each runs in its job's folder."""
