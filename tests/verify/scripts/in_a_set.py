"""A module beside a script, whose order depends on the hash seed."""


def reordered(names, faulty):
    unique = set(names)
    return list(unique) if faulty else sorted(unique)
