"""Connects setuptools to the native build steps in buildtools/."""

import os
import sys

from setuptools import setup

# A build front end runs this file without its folder on the path.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

from buildtools.commands import BuildNative, FreshModules, SdistWithBubblewrap
from buildtools.extensions import ABI3_TAG, IS_STABLE_ABI, extension_modules
from buildtools.scripts import BOOTSTRAP, BuildScripts

setup(
    ext_modules=extension_modules(),
    scripts=[str(BOOTSTRAP)],
    cmdclass={
        "build_ext": BuildNative,
        "build_py": FreshModules,
        "build_scripts": BuildScripts,
        "sdist": SdistWithBubblewrap,
    },
    options={"bdist_wheel": {"py_limited_api": ABI3_TAG}} if IS_STABLE_ABI else {},
)
