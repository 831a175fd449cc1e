"""Runs inferctl as a user would."""

import json
import subprocess

from tests.e2e.server import INFERD

INFERCTL = INFERD.with_name("inferctl")


def inferctl(*args, code=0):
    """Checks the exit code, and returns the finished process."""
    done = subprocess.run([INFERCTL, *map(str, args)], capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def inferctl_json(*args, code=0):
    return json.loads(inferctl(*args, "--json", code=code).stdout)
