"""Keeps a forked child from inheriting work that another thread had only half done.

A child has only the thread that forked. Whatever lock another thread held stays held for ever.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading

# No thread can fork while another holds this lock. It is for short steps that must not be split.
unsplit = threading.RLock()

# Descriptors that a child must not keep, because closing them tells others that this process has
# ended. Hold `unsplit` from opening one until it is in this set.
private_files: set[int] = set()


def close_private(file: int) -> None:
    with unsplit:
        if file in private_files:
            private_files.remove(file)
            os.close(file)


def _close_inherited_files() -> None:
    while private_files:
        os.close(private_files.pop())


def _abandon_imports() -> None:
    """Forgets the imports that other threads had begun, so that the child can do them again.

    The toolkit imports most of its modules during a first call. Python has no public way to free
    the lock of a module, and the child would wait for it at its own first call.
    """
    locks = getattr(vars(importlib).get("_bootstrap"), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


os.register_at_fork(
    before=unsplit.acquire, after_in_parent=unsplit.release, after_in_child=unsplit.release
)
os.register_at_fork(after_in_child=_close_inherited_files)
os.register_at_fork(after_in_child=_abandon_imports)
