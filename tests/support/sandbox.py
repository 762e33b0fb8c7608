"""Programs for the tests, from conda-forge on a machine that lacks them."""

import os
import shutil

from prefect_gitea.conda import install


def put_on_path(monkeypatch, program, package):
    if not shutil.which(program):
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{install(package)}")
