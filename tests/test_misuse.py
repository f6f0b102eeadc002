"""Code that would break a promise must not compile. Each misuse is a line added to a copy of the source."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

CALL = "crate::domain::call::Call"
REQUEST = "crate::domain::call::Request"
REDACTED = "crate::domain::redact::Redacted"
UPSTREAM = "crate::gateway::upstream::Upstream"
BACKLOG = "crate::gateway::upstream::Party::Backlog"
CLEARANCE = "crate::store::Clearance"
SUPERSEDED = "crate::gateway::superseded::Superseded"
SET = "crate::policy::admit::WorkingSet"

# The file that tries it, the function's parameters and body, and the compiler's error.
ERRORS = [
    # Only a change of state gives the proof that a call has started.
    ("store/clearance", f"call: std::sync::Arc<{CALL}>", "crate::policy::admit::Started(call)", "E0423"),
    ("store/writer", f"set: &mut {SET}", "set.changes.calls.clear()", "E0616"),
    ("gateway/send", f"clearance: {CLEARANCE}", "clearance.clone()", "E0599"),
    (
        "gateway/send",
        f"to: &{UPSTREAM}, clearance: {CLEARANCE}, request: &{REQUEST}, files: &{SUPERSEDED}",
        "(to.send(clearance, request, files), to.send(clearance, request, files))",
        "E0382",
    ),
    # Nothing is sent without a proof.
    ("gateway/send", f"to: &{UPSTREAM}, request: &{REQUEST}", f"to.read(request, {BACKLOG}, None)", "E0308"),
    (
        "gateway/send",
        f"to: &{UPSTREAM}, request: &{REQUEST}, files: &{SUPERSEDED}",
        "to.send(request, files)",
        "E0061",
    ),
    (
        "gateway/read",
        f"request: std::sync::Arc<{REQUEST}>",
        "crate::policy::ReadPermit::allowed(request)",
        "E0624",
    ),
    # Only a redactor makes a redacted reply, and it has the secrets.
    ("gateway/send", "text: &str", f"serde_json::from_str::<{REDACTED}>(text)", "E0277"),
    ("gateway/send", "reply: crate::domain::redact::PrivateReply", f"drop::<{REDACTED}>(reply)", "E0308"),
    ("gateway/send", "reply: crate::domain::redact::PrivateReply", "reply.0", "E0616"),
    ("gateway/send", "", "crate::domain::redact::Secrets::default()", "E0599"),
    # A call's state and the secrets' values are private.
    (
        "policy/admit/people",
        f"call: &mut {CALL}",
        "call.state = crate::domain::call::State::Approved",
        "E0616",
    ),
    ("gateway/send", "live: &crate::gateway::live_config::LiveConfig", "live.own_secrets.len()", "E0616"),
    ("gateway/send", f"to: &{UPSTREAM}", "&to.credentials", "E0616"),
    # A door has no store.
    ("http/agents", "gateway: &crate::gateway::Gateway", "&gateway.store", "E0616"),
]

# The compiler looks for these only in code that has no other error.
LATE_ERRORS = [
    (
        "gateway/send",
        f"call: std::sync::Arc<{CALL}>, granted: std::time::Instant",
        f"{CLEARANCE} {{ call, granted }}",
        "E0451",
    ),
]

PROPER_USE = (
    "gateway/send",
    f"to: &{UPSTREAM}, permit: &crate::policy::ReadPermit",
    f"to.read(permit, {BACKLOG}, None)",
    None,
)


@pytest.mark.parametrize("misuses", [ERRORS, LATE_ERRORS], ids=["errors", "late errors"])
def test_each_misuse_fails_to_compile(tmp_path, misuses):
    for folder in ["src", "policies", "config", ".cargo", "tests"]:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("node_modules"))
    for file in ["Cargo.toml", "Cargo.lock", "askama.toml"]:
        shutil.copy(ROOT / file, tmp_path)

    expected = set()
    for number, (module, parameters, body, code) in enumerate([*misuses, PROPER_USE]):
        file = tmp_path / f"src/{module}.rs"
        line = f"fn misuse_{number}({parameters}) {{ let _ = {body}; }}"
        file.write_text(file.read_text() + line + "\n")
        if code:
            expected.add((line, code))

    command = ["cargo", "check", "--locked", "--message-format", "json", "--target-dir", ROOT / "target"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False).stdout
    found = set()
    for message in (json.loads(line).get("message") for line in output.splitlines()):
        if message and message["level"] == "error" and message["spans"]:
            span = next(span for span in message["spans"] if span["is_primary"])
            found.add((span["text"][0]["text"], message["code"] and message["code"]["code"]))
    assert found == expected
