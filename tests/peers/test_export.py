"""An export, checked by a script that shares no code with the product."""

import subprocess
import sys

from harness import HERE


def test_the_script_accepts_an_export_and_no_change_to_it(gateway):
    def keys(demo):
        gateway.run("demo", "--once", "--any-ports", "--dir", demo)
        return gateway.run("audit", "keys", "--config", f"{demo}/config/tillkeeper.yaml").strip()

    def verifies(key):
        return subprocess.run([sys.executable, HERE / "verify_export.py", export, key]).returncode == 0

    key, other_key, export = keys("ours"), keys("other"), gateway.folder / "export"
    gateway.run("audit", "export", "export", "--config", "ours/config/tillkeeper.yaml")
    assert verifies(key)
    assert not verifies(other_key)
    assert not verifies("+".join(key.split("+", 2)[:2] + other_key.split("+", 2)[2:]))

    records, details = export / "records.jsonl", export / "details.jsonl"
    first, second, *rest = original = records.read_text().splitlines(keepends=True)
    for edited in (
        [second, *rest],
        [second, first, *rest],
        [first.replace("20", "19"), second, *rest],
        original[:-1],
    ):
        records.write_text("".join(edited))
        assert not verifies(key)
    records.write_text("".join(original))
    details.write_text(details.read_text().replace("240", "241"))
    assert not verifies(key)
