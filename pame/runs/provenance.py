"""Which code this is."""

import json
import subprocess
from importlib import metadata
from pathlib import Path


def git_commit() -> str | None:
    """Of PAME's checkout, with `-dirty` if it has edits, or of the git URL that it was installed from."""
    checkout = Path(__file__).parents[2]
    try:
        if (checkout / ".git").exists():
            describe = ["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(["git", "-C", checkout, *describe], text=True).strip()
        origin = json.loads(metadata.distribution("pame").read_text("direct_url.json") or "{}")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
    return origin.get("vcs_info", {}).get("commit_id")
