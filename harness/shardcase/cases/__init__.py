"""Cases as data: `schema` is the case.toml format, `loading` reads one, `catalogue` finds all."""
