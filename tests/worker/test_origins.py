import gc
import sys

from shardcase.worker import origins


def test_an_import_in_another_thread_does_not_fail_the_job():
    """A collection is where one thread gives way to another inside a call such as `list`."""
    added, threshold, expected = [], gc.get_threshold(), origins.imported_instead()

    def import_one(phase, _):
        added.append(f"late.module{len(added)}")
        sys.modules[added[-1]] = sys

    held = [(number, [number]) for number in range(3000)]  # so that no pair is left to reuse
    gc.callbacks.append(import_one)
    gc.set_threshold(100)
    try:
        assert origins.imported_instead() == expected
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(import_one)
        for name in added:
            del sys.modules[name]
    del held
