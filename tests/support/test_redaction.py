import pytest

from shardcase._support.redaction import public, redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('File "/home/ada/x.py"', 'File "~/x.py"'),
        ("/home/ada", "~"),
        ("/home/adam/x and /srv/home/ada/x", "/home/adam/x and /srv/home/ada/x"),
        ("/home/ada/cache/environments/1", "<cache>/environments/1"),
        ("https://me:p@ss@index.example/simple", "https://***@index.example/simple"),
        ("https://tok3n@index.example/a@b", "https://***@index.example/a@b"),
        ("https://index.example/a.whl?X-Sig=abc&v=1", "https://index.example/a.whl?X-Sig=***&v=1"),
    ],
)
def test_homes_and_credentials_are_removed_and_nothing_else(monkeypatch, text, shown):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("SHARDCASE_CACHE", "/home/ada/cache")
    assert redacted(text) == shown


def test_a_path_that_is_a_key_stays_usable(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert public({"/home/ada/x.py": "/home/ada"}) == {"/home/ada/x.py": "~"}
