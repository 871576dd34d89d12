"""From C to an ELF file for the cluster. The compiler caches what it builds, and follows the headers."""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from opendpu_boards.guard import workshop

from .. import extras, limits
from ..errors import InvalidError

# A wheel has its own copy, which pyproject.toml puts there.
_PACKAGED = Path(__file__).with_name("runtime")
RUNTIME = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "firmware" / "kernel"
ELF_MAGIC = b"\x7fELF"
# What messages call a source that is given as a string.
STRING_NAME = "<source>"
# Hosted, because only there does main() return 0 at its closing brace. Link-time optimization would fold
# the globals that a launch binds.
OPTIONS = (
    *(
        "-target",
        "riscv32-freestanding-none",
        "-mcpu=generic_rv32+m",
        "-O2",
        "-g",
        "-fno-lto",
        "-fno-data-sections",
        "-fomit-frame-pointer",
    ),
    *("-fhosted", "-fno-builtin-printf", "-fno-math-errno", "-Wall", "-Werror=format", "-Werror=return-type"),
    "-Wno-incompatible-library-redeclaration",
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

    return cache.ensure_entry(f"kernels/{hashlib.sha256(content).hexdigest()[:20]}", fill) / "kernel.c"


def compiled(paths: Sequence[Path], defines: Defines, headers: Sequence[Path]) -> bytes:
    with extras.needed("firmware"):
        import ziglang
    for name, value in defines.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or not isinstance(value, int | float | str):
            raise InvalidError(
                f"the define {name!r} is {value!r}; it must be a C name, with a number or text"
            )
    with workshop() as work:
        elf = work.folder / "kernel.elf"
        command: list[str | Path] = [
            *(Path(ziglang.__path__[0]) / "zig", "cc", *OPTIONS, "-I", RUNTIME, "-T", RUNTIME / "link.ld"),
            *sorted(RUNTIME.glob("*.[cS]")),
            *(word for each in headers for word in ("-iquote", each)),
            *("-o", elf, "-x", "c"),
            *paths,
            *(
                f"-D{name}={int(value) if value is True or value is False else value}"
                for name, value in defines.items()
            ),
        ]
        result = work.run(command, cwd=RUNTIME, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise InvalidError(f"the kernel does not compile:\n{result.stderr.strip()}")
        sys.stderr.write(result.stderr)
        return elf.read_bytes()
