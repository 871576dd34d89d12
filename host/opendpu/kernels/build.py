"""From C to an ELF file for the cluster. The compiler caches what it builds, and follows the headers."""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opendpu_boards.guard import Workshop, workshop

from .. import extras, limits
from ..errors import InvalidError

# A wheel has its own copy, which pyproject.toml puts there.
_PACKAGED = Path(__file__).with_name("runtime")
RUNTIME = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "firmware" / "kernel"
ELF_MAGIC = b"\x7fELF"
# What messages call a source that is given as a string.
STRING_NAME = "<source>"
TARGET = ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m")
# Hosted, because only there does main() return 0 at its closing brace. Link-time optimization would fold
# the globals that a launch binds. A large frame must touch each page, or it could skip to another's stack.
OPTIONS = (
    *("-O2", "-g", "-UNDEBUG", "-fno-lto", "-fno-data-sections", "-fomit-frame-pointer"),
    *("-fhosted", "-fno-builtin-printf", "-fno-math-errno", "-Xclang", "-fstack-clash-protection"),
    *("-Wall", "-Werror=format", "-Werror=return-type", "-Wno-format-security", "-Wno-format-zero-length"),
    *("-Wno-incompatible-library-redeclaration", "-Wno-main-return-type"),
)

Source = str | Path | bytes
Defines = Mapping[str, int | float | str]


def elf_of(source: Source, defines: Defines | None = None) -> bytes:
    """`source` is a C file, an ELF file or its bytes, or C itself: a string with a brace or a line break."""
    if _is_text(source):
        return compiled([c_file(str(source))], defines or {}, [Path.cwd()])
    if not isinstance(source, Source):
        raise InvalidError(f"the source is a {type(source).__name__}; it must be C, a path or an ELF's bytes")
    content = source if isinstance(source, bytes) else _read(source)
    if not isinstance(source, bytes) and not content.startswith(ELF_MAGIC):
        return compiled([Path(source).absolute()], defines or {}, [Path(source).absolute().parent])
    if defines:
        raise InvalidError("defines apply to C, and the kernel is already built")
    return content


def c_file(source: str | Path) -> Path:
    if _is_text(source):
        return _saved(str(source))
    if _read(source).startswith(ELF_MAGIC):
        raise InvalidError(f"{source} is already built; give its C source")
    return Path(source).resolve()


def _is_text(source: Source) -> bool:
    return isinstance(source, str) and bool(re.search(r"[{\n]", source))


def _read(path: str | Path) -> bytes:
    try:
        return limits.read_file(path, limits.KERNEL_BYTES)
    except OSError as error:
        raise InvalidError(f"the kernel {str(path)!r} cannot be read: {error.strerror}") from error


def _saved(text: str) -> Path:
    """The same text always lies in the same file, so that the compiler knows it again."""
    from .. import cache  # a context needs no more than NumPy

    content = f'#line 1 "{STRING_NAME}"\n{text.removeprefix(chr(0xFEFF))}'.encode()
    limits.check_bytes("the source", len(content), limits.KERNEL_BYTES)

    def fill(folder: Path) -> None:
        (folder / "kernel.c").write_bytes(content)

    return cache.ensure_entry(_entry(content), fill) / "kernel.c"


def compiled(paths: Sequence[Path], defines: Defines, headers: Sequence[Path]) -> bytes:
    macros, runtime = [_macro(*each) for each in defines.items()], _runtime()
    with workshop() as work:
        elf = work.folder / "kernel.elf"
        includes = [f"-I{RUNTIME}", f"-I{RUNTIME / 'libc'}", *(f"-iquote{each}" for each in headers)]
        linking = [f"-T{RUNTIME / 'link.ld'}", str(runtime), "-o", str(elf)]
        _zig(work, "cc", *TARGET, *OPTIONS, *macros, *includes, *linking, "-x", "c", *paths)
        return elf.read_bytes()


def _macro(name: str, value: object) -> str:
    text = str(int(value) if isinstance(value, bool | np.bool_) else value)
    if not (
        re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII)
        and isinstance(value, int | float | str | np.integer | np.floating | np.bool_)
        and not re.search(r"[\0\r\n]", text)
    ):
        raise InvalidError(
            f"the define {name!r} is {value!r}; it must be a C name, with a number or a line of text"
        )
    return f"-D{name}={text}"


def _runtime() -> Path:
    """The start-up code and the library. They are built apart, so that a kernel's defines miss them."""
    from .. import cache

    files = sorted([*RUNTIME.glob("*.[chS]"), *RUNTIME.glob("libc/*.*")])
    command = (
        *("build-lib", *TARGET, "-OReleaseFast", "-fno-lto", "-ffunction-sections", "-fomit-frame-pointer"),
        *("-cflags", *OPTIONS, "--"),
    )
    # The compiler's size stands for its version.
    key = repr((command, _compiler().stat().st_size, [each.read_bytes() for each in files]))

    def fill(folder: Path) -> None:
        with workshop() as work:
            sources = (each for each in files if each.suffix != ".h")
            _zig(work, *command, *sources, f"-femit-bin={folder / 'runtime.a'}")

    return cache.ensure_entry(_entry(key.encode()), fill) / "runtime.a"


def _entry(key: bytes) -> str:
    return f"kernels/{hashlib.sha256(key).hexdigest()[:20]}"


def _compiler() -> Path:
    with extras.needed("firmware"):
        import ziglang
    return Path(ziglang.__path__[0]) / "zig"


def _zig(work: Workshop, *arguments: str | Path) -> None:
    result = work.run(
        [_compiler(), *arguments], cwd=RUNTIME, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise InvalidError(f"the kernel does not compile:\n{result.stderr.strip()}")
    sys.stderr.write(result.stderr)
