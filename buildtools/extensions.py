"""Describes the two extension modules, and generates their C."""

import copy
import inspect
import sysconfig
from glob import glob
from pathlib import Path

import cffi
from Cython.Build import cythonize
from setuptools import Extension

from buildtools.toolchain import OWN_CODE_CFLAGS, Toolchain

# Both name the oldest Python that the one wheel serves.
ABI3_TAG = "cp311"
LIMITED_API = "0x030B0000"
# A free-threaded Python has no stable ABI, so it gets a build of its own, from the sdist.
IS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

CORE_MODULE = "pysbx._native._core"
GLOB_MODULE = "pysbx._native._glob"


def extension_modules() -> list[Extension]:
    core = Extension(
        CORE_MODULE,
        sources=sorted(glob("csrc/core/*.c")),
        depends=sorted(glob("csrc/core/*.h")),
        # Hidden, so that no other library in the process can stand in for our functions.
        extra_compile_args=[*OWN_CODE_CFLAGS, "-fvisibility=hidden"],
        py_limited_api=IS_STABLE_ABI,
    )
    scanner = Extension(
        GLOB_MODULE,
        sources=["pysbx/_native/_glob.pyx"],
        depends=sorted(glob("pysbx/_native/*.h")),
        include_dirs=["pysbx/_native"],
        extra_compile_args=["-pthread", "-Wno-unused-function"],
        extra_link_args=["-pthread"],
        py_limited_api=IS_STABLE_ABI,
    )
    return [core, scanner]


def ready_to_compile(module: Extension, generated: Path, toolchain: Toolchain) -> Extension:
    """Returns a copy, because the original's list of sources is what the sdist is made from."""
    ready = copy.copy(module)
    if module.name == CORE_MODULE:
        ready.sources = [_generate_bindings(generated), *module.sources]
    else:
        ready.sources = _translate_cython(module, generated)
    ready.define_macros = [("Py_LIMITED_API", LIMITED_API)] if IS_STABLE_ABI else []
    ready.extra_compile_args = [*module.extra_compile_args, *toolchain.cflags]
    ready.extra_link_args = [*module.extra_link_args, *toolchain.ldflags]
    return ready


def _generate_bindings(generated: Path) -> str:
    builder = cffi.FFI()
    builder.cdef(Path("csrc/core/api.h").read_text())
    builder.set_source(CORE_MODULE, '#include "core/core.h"')
    target = str(generated / "_core.c")
    builder.emit_c_code(target)
    return target


def _translate_cython(module: Extension, generated: Path) -> list[str]:
    (translated,) = cythonize(  # type: ignore[no-untyped-call]
        [module],
        build_dir=str(generated),
        language_level=3,
        # A scan shares nothing with another.
        compiler_directives={"freethreading_compatible": True},
    )
    for source in translated.sources:
        _spare_the_import_of_inspect(Path(source))
    return list(translated.sources)


def _spare_the_import_of_inspect(source: Path) -> None:
    """Compiles in the flags of code objects, which have never changed.

    For the stable ABI, Cython reads them from `inspect`, whose import takes as long as a launch.
    """
    reading = 'inspect = PyImport_ImportModule("inspect");\n    result ='
    if reading in (text := source.read_text()):
        flags = {name: value for name, value in vars(inspect).items() if name.startswith("CO_")}
        defined = "".join(f"#define {name} {value}\n" for name, value in flags.items())
        text = text.replace(reading, reading.replace('"inspect"', '"sys"'))
        source.write_text(text.replace("\n", f"\n#ifdef Py_LIMITED_API\n{defined}#endif\n", 1))
