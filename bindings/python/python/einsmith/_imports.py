"""Keeps a fork out of the imports that a first call makes. The child would wait for the module's lock for good."""

import os
import threading

NO_FORK = threading.RLock()
os.register_at_fork(before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release)
