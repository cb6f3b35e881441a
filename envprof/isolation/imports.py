"""Keeps a file of the job's, such as `statistics.py`, from answering an import that envprof makes.

It imports only modules that the interpreter has loaded anyway.
"""

from __future__ import annotations

import sys

from envprof.originals import os, threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec, PathFinder
    from types import ModuleType
else:
    PathFinder = sys.modules["_frozen_importlib_external"].PathFinder

_STANDARD_FOLDER = os.path.dirname(getattr(os, "__file__", ""))
_INSTALLED_IN = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# envprof must share these with the job, wherever they come from.
_SHARED = ("__main__", "envprof", "numpy", "torch")
_DEPENDENCIES = {
    "fsspec",
    "jinja2",
    "markupsafe",
    "msgspec",
    "platformdirs",
    "psutil",
    "pydantic",
    "rich",
    "zlib_ng",
}

# envprof's modules whose names the job's files have too. They are in `sys.modules` only inside the context.
_set_aside: dict[str, ModuleType] = {}
_jobs_folders: set[str] = set()


class OwnImports:
    """A context, and inside it an import finder for this thread."""

    def __enter__(self) -> None:
        self._thread = threads.get_ident()
        here = _working_folder()
        self._folders = [
            os.path.normpath(os.path.join(here, entry)) for entry in sys.path if isinstance(entry, str)
        ]
        _note_jobs_folders()
        self._hidden = {name for name in list(sys.modules) if self._is_jobs_namesake(name)}
        self._jobs_modules = _take_out(self._hidden)
        self._hidden |= {name for name in _set_aside if "." not in name}
        sys.modules.update({name: found for name, found in _set_aside.items() if name not in sys.modules})
        position = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else len(sys.meta_path)
        sys.meta_path.insert(position, self)

    def __exit__(self, *error: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        _set_aside.update(_take_out(self._hidden))
        sys.modules.update(self._jobs_modules)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or threads.get_ident() != self._thread or name in _SHARED:
            return None
        if not self._is_jobs(name, PathFinder.find_spec(name, self._folders)):
            return None
        if (spec := self._own_spec(name)) is None:  # such as a library's optional import
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        self._hidden.add(name)
        return spec

    def _may_use(self, name: str, folder: str) -> bool:
        if name in sys.stdlib_module_names:
            return _is_standard(folder)
        return folder not in _jobs_folders

    def _own_spec(self, name: str) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [folder for folder in self._folders if self._may_use(name, folder)])

    def _is_jobs(self, name: str, spec: ModuleSpec | None) -> bool:
        if spec is None or not getattr(spec, "has_location", False) or spec.origin is None:
            return False
        folder = os.path.dirname(spec.origin)
        return not self._may_use(name, os.path.dirname(folder) if spec.submodule_search_locations else folder)

    def _is_jobs_namesake(self, name: str) -> bool:
        """Whether the job has imported a file of its own under a name that envprof may need."""
        may_be_needed = name in sys.stdlib_module_names or name in _DEPENDENCIES
        if not may_be_needed or not isinstance(module := sys.modules.get(name), type(sys)):
            return False
        spec = object.__getattribute__(module, "__dict__").get("__spec__")  # this wakes no lazy module
        return self._is_jobs(name, spec) and spec.name == name and self._own_spec(name) is not None


def _note_jobs_folders() -> None:
    """The script's folder and the working folder, one of which Python has put first on the path."""
    # Python takes `__file__` away before exit hooks run, but the loader stays.
    script = getattr(getattr(sys.modules.get("__main__"), "__loader__", None), "path", None)
    for folder in (_working_folder(), os.path.dirname(os.path.realpath(script)) if script else ""):
        if folder != _INSTALLED_IN and os.path.basename(folder) not in ("site-packages", "dist-packages"):
            _jobs_folders.add(folder)


def _is_standard(folder: str) -> bool:
    name = os.path.basename(folder)
    is_archive = name.startswith("python") and name.endswith(".zip")
    return folder == _STANDARD_FOLDER or name in ("lib-dynload", "DLLs") or is_archive


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return ""


def _take_out(packages: set[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages] if packages else []
    return {name: sys.modules.pop(name) for name in names}
