import json
import shutil
from pathlib import Path

import pytest

VERSION_1 = Path(__file__).parents[1] / "data" / "version-1"


@pytest.fixture
def version_1():
    return VERSION_1


@pytest.fixture
def edited_run(tmp_path):
    """Copies the stored run folder, and edits each JSON file with the function of its name."""

    def copy(name, **edits):
        folder = shutil.copytree(VERSION_1 / "run", tmp_path / name)
        for stem, edit in edits.items():
            path = folder / f"{stem}.json"
            document = json.loads(path.read_text())
            edit(document)
            path.write_text(json.dumps(document))
        return folder

    return copy
