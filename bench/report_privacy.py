"""Takes the names of the user, the machine and their folders out of what a report quotes."""

import functools
import os
import pwd
import re
import socket
from pathlib import Path

from report_runner import ROOT

# An absolute path, but none of the system's own.
PATH = re.compile(r"(?<![\w.$)\]])/(?!dev/|opt/rocm|usr/)[\w.@+~-]+(/[\w.@+~-]*)+")


@functools.cache
def private_names() -> list[tuple[str, str]]:
    """Each with what replaces it. The longest come first, since one may hold another."""
    users = [entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == os.getuid()]
    users += [os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "SUDO_USER")] + [Path.home().name]
    host = socket.gethostname()
    names = dict.fromkeys(users, "<user>") | dict.fromkeys([host, host.split(".")[0]], "<host>")
    return sorted((pair for pair in names.items() if pair[0]), key=lambda pair: -len(pair[0]))


@functools.cache
def anonymous(text: str) -> str:
    def last_part(path: re.Match[str]) -> str:
        name = path[0].rsplit("/", 1)[1]
        return f"<folder>/{name}" if "." in name else "<path>"

    # The home folder's name may have spaces, at which the pattern of a path would stop.
    text = text.replace(f"{ROOT}/", "").replace(f"{Path.home()}/", "/home/user/")
    text = PATH.sub(last_part, text)
    for name, replacement in private_names():
        text = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(name)}(?![A-Za-z0-9])", replacement, text)
    return text
