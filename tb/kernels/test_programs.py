"""The host's side of kernels: sources, ELF files, arguments and printf."""

import ctypes
import io
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import opendpu
from opendpu import InvalidError, NotSupportedError
from opendpu.kernels import elf

from .sources import HEADER, run

ECHO = (
    HEADER
    + """int8_t small; unsigned n; float x; double d; long long big; bool on; short table[3]; int *p;
struct { int a, b; } pair; int unused; const int fixed = 1; static volatile int hidden; enum { A, B } mode;
int main(void) {
    printf("%d %u %g %g %lld %d %d %d %d %d", small, n, x, d, big, on, table[2], p ? *p : -1, pair.b, mode);
    return hidden;
}
"""
)


def test_arguments_take_the_types_of_their_globals(ctx):
    ctx.memcpy(buffer := ctx.malloc(8), np.array([4, 6], np.int32))
    arguments = {"small": -128, "n": 2**32 - 1, "x": 3, "d": np.float32(0.5), "big": -(2**63), "on": True}
    launch = ctx.create_program(ECHO).launch(
        arguments, table=[1, 2, -3], p=buffer.view(4), pair=np.array([1, 2], np.int32), unused=1, mode=1
    )
    assert launch.output == f"-128 {2**32 - 1} 3 0.5 {-(2**63)} 1 -3 6 2 1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tabel": 1}, "no global 'tabel'; its globals are .*table.*did you mean table"),
        ({"fixed": 2}, "fixed is const or static"),
        ({"hidden": 2}, "hidden is const or static"),
        ({"small": 128}, "small holds int8, and 128 does not fit"),
        ({"n": -1}, "-1 does not fit"),
        ({"n": 1.5}, "1.5 does not fit"),
        ({"x": 1e39}, "does not fit"),
        ({"big": 2**63}, "does not fit"),
        ({"big": 2**70}, "cannot take"),
        ({"n": "5"}, "cannot take a str"),
        ({"table": [1, 2]}, "table has 6 bytes, and its argument 4"),
        ({"table": [1, [2, 3]]}, "cannot take a list"),
        ({"p": np.zeros(3, np.int32)}, "p is a pointer, and takes a buffer"),
        ({"p": 4096}, "p is a pointer"),
        ({"pair": 1}, "pair takes its bytes"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_runs(model, arguments, message, capsys):
    program = model.create_program(ECHO)
    used = model.used_bytes
    with pytest.raises(InvalidError, match=message):
        program.launch(arguments)
    assert model.used_bytes == used and not capsys.readouterr().out


def test_a_large_array_is_bound_by_value(model):
    program = model.create_program(HEADER + 'int table[3000]; int main(void) { printf("%d", table[2999]); }')
    assert [program.launch(table=np.arange(3000) * n).output for n in (1, 2)] == ["2999", "5998"]
    program.close()
    assert model.used_bytes == 0


def test_a_wrong_buffer_is_named(model):
    program, buffer = model.create_program(ECHO), model.malloc(16)
    model.memcpy(buffer, np.arange(2))
    with pytest.raises(InvalidError, match="p points at int32, and its buffer was filled with int64"):
        program.launch(p=buffer)
    with pytest.raises(InvalidError, match="cannot take a Buffer"):
        program.launch(n=buffer)
    model.free(buffer)
    with pytest.raises(InvalidError, match="p has been freed"):
        program.launch(p=buffer)
    program.close()
    with pytest.raises(InvalidError, match="closed"):
        program.launch()
    assert model.used_bytes == 0


@pytest.mark.parametrize("device", ["model", "sim"])
def test_buffers_beyond_the_first_region_and_beyond_reach(device):
    with opendpu.Context(f"{device}:m64w4", memory_bytes=3 << 29) as ctx:
        program, large, last = ctx.create_program(ECHO), ctx.malloc(5 << 27), ctx.malloc(6 << 27)
        ctx.memcpy(view := large.view(large.nbytes - 4), np.array([77], np.int32))
        assert " 77 " in program.launch(p=view).output
        with pytest.raises(NotSupportedError, match="p lies beyond the first 1,342,177,280 bytes"):
            program.launch(p=last)


def test_a_file_as_users_save_it_and_its_header(model, tmp_path):
    (folder := tmp_path / "my kernels").mkdir()
    text = f'{HEADER}#include "own.h"\nint main(void) {{ printf("%d %s é", OWN, TEXT); }}\n'
    (path := folder / "-Kernel.C").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    for value in (1, 22):
        (folder / "own.h").write_text(f"#define OWN {value}\n")
        program = model.create_program(str(path), defines={"TEXT": '"a; $(b)"'})
        assert program.launch().output == f"{value} a; $(b) é"


def test_defines_reach_the_kernel_alone(model):
    defines = {"n": np.int64(3), "count": np.float32(0.5), "task": np.True_}
    source = 'int main(void) { printf("%d %g %d", n, count, task); }'
    assert run(model, source, {"defines": defines}).output == "3 0.5 1"
    for wrong in ({"a b": 1}, {"a": None}, {"a": "1\0"}, {"a": "1\n2"}):
        with pytest.raises(InvalidError, match="the define"):
            model.create_program(source, defines=wrong)


def test_a_second_build_compiles_nothing(model, monkeypatch, capfd):
    source = f"int main(void) {{ return {random.SystemRandom().getrandbits(30)} < 0; }}"
    monkeypatch.setenv("ZIG_VERBOSE_CC", "1")
    for compiles in (True, False):
        model.create_program(source)
        assert ("kernel.c" in capfd.readouterr().err) == compiles


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int main(void) {\n  return missing;\n}", "<source>:2:10: error: use of undeclared identifier"),
        ("void f(void);\nint main(void) { f(); }", "undefined symbol: f"),
        ("int other(void) { return 0; }", "undefined symbol: main"),
        (HEADER + 'int main(void) { printf("%d", 1.5); }', "<source>:2:.*format specifies type 'int'"),
        ("_Thread_local int t; int main(void) { return t; }", "thread-local"),
        ("int n; int main(void) { __sync_fetch_and_add(&n, 1); }", "no atomic operations"),
        ("_Atomic int n; int main(void) { n++; }", "no atomic operations"),
        ("#include <stdlib.h>\nint main(void) { return !malloc(4); }", "<source>:2:.*no heap"),
        ("nowhere.c", "'nowhere.c' cannot be read: No such file"),
        (b"int main(void) {}", "not a valid ELF"),
        (Path(sys.executable).resolve(), "not RV32IM"),
        (5, "the source is a int"),
    ],
)
def test_a_wrong_source_is_named(model, source, message):
    with pytest.raises(InvalidError, match=message):
        model.create_program(source)


def test_an_error_in_a_file_has_its_name_and_line(model, tmp_path):
    (tmp_path / "bad.c").write_text("\n\nint main(void) { return 0 }\n")
    with pytest.raises(InvalidError, match=r"bad\.c:3:\d+: error: expected ';'"):
        model.create_program(tmp_path / "bad.c")


def test_main_may_return_nothing(model):
    assert run(model, 'void main(void) { printf("%d", 12345); }').output == "12345"


def test_a_prebuilt_elf_needs_no_compiler(model, tmp_path, monkeypatch):
    (tmp_path / "echo.elf").write_bytes(model.create_program(ECHO).elf)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert model.create_program(tmp_path / "echo.elf").launch(x=2).output.startswith("0 0 2 ")
    with pytest.raises(NotSupportedError, match="the extra `firmware`"):
        model.create_program(ECHO)


def test_without_debugging_information_an_argument_gives_its_own_type(model):
    stripped = model.create_program(ECHO).elf.replace(b".debug_info", b".stripped__")
    launch = model.create_program(stripped).launch(small=-3, x=2.5, table=np.int16([1, 2, 3]), p=None)
    assert launch.output == "-3 0 2.5 0 0 0 3 -1 0 0"


def test_a_damaged_elf_is_refused_or_read(model):
    content, draw = model.create_program(ECHO).elf, random.Random(0)
    file = ELFFile(io.BytesIO(content))
    places = [
        0,
        file["e_phoff"],
        file["e_shoff"] + 300,
        *(each["sh_offset"] for each in file.iter_sections()),
    ]
    refused = 0
    for _ in range(40):
        damaged = bytearray(content)
        for at in (draw.choice(places) + draw.randrange(200) for _ in range(6)):
            damaged[at : at + 1] = draw.choice([b"\0", b"\xff", b"\x7f"])
        try:
            elf.Elf(bytes(damaged))
        except InvalidError:
            refused += 1
    assert refused > 5
    with pytest.raises(InvalidError, match="not linked with the start-up code"):
        model.create_program(content.replace(b"KRN1", b"none"))


def test_a_device_without_workers_says_so():
    with opendpu.Context("model:tiny") as ctx, pytest.raises(NotSupportedError, match="sim:m64w4"):
        ctx.create_program(ECHO)
    with opendpu.Context("model") as ctx:
        assert ctx.create_program(ECHO).workers == 4
        with pytest.raises(InvalidError, match="workers is 5; it must be a whole number from 1 to 4"):
            ctx.create_program(ECHO, workers=5)


FORMATS = [
    ("%d|%5d|%-5d|%05d|%+d|% d|%.3d|%8.3d|%.0d|", [-7, 42, 42, -42, 1, 1, 5, -5, 0]),
    ("%u|%x|%#X|%#o|%#x|%hhd|%hu|%08x|%c|%3c|%%", [-1, 255, 255, 8, 0, 200, -1, 3, 65, 66]),
    ("%lld|%llu|%llx|%*d|%*d|%.*d", [-(2**40), 2**63, 2**33, 4, 1, -4, 2, 3, 9]),
    ("%f|%.2e|%g|%G|%10.3f|%-+8.1f|%#g|%010.2f", [1.5, 12345.678, 1e-5, 1e20, -2.0, 0.25, 1.0, -3.14159]),
    ("%s|%6s|%-6s|%.2s|%.*s|", ["abc", "é", "x", "long", 1, "yz"]),
]


@pytest.mark.parametrize(("form", "values"), FORMATS)
def test_printf_gives_what_the_c_library_does(model, form, values):
    def literal(value):
        wide = isinstance(value, int) and abs(value) >= 2**32
        return (
            f'"{value}"'
            if isinstance(value, str)
            else f"{value}{'U' * (value == 2**63)}LL"
            if wide
            else value
        )

    def native(value):
        kind = {str: str.encode, float: ctypes.c_double, int: ctypes.c_uint64}[type(value)]
        return kind(value)

    expected = ctypes.create_string_buffer(200)
    ctypes.CDLL(None).snprintf(expected, 200, form.encode(), *map(native, values))
    source = f'int main(void) {{ printf("{form}", {", ".join(str(literal(each)) for each in values)}); }}'
    assert run(model, source).output == expected.value.decode()


def test_text_comes_in_the_same_order_on_every_device(ctx, capsys):
    source = """
    static void talk(void) {
        printf("a%d ", core_id());
        barrier();
        if (core_id() % 2) printf("b%d ", core_id());
    }
    int main(void) {
        printf("[%d ", core_id()); parallel_start(talk); printf("| "); parallel_start(talk); printf("]");
    }
    """
    turn = "a0 a1 a2 a3 b1 b3 "
    assert run(ctx, source).output == capsys.readouterr().out == f"[-1 {turn}| {turn}]"


def test_what_is_not_finite_is_padded_with_spaces(model):
    assert run(model, 'float zero; int main(void) { printf("%06f", -1 / zero); }').output == "  -inf"


def test_workers_that_never_start_print_nothing_of_an_earlier_launch(ctx):
    source = """int go; static void talk(void) { printf("w"); }
    int main(void) { if (go) parallel_start(talk); printf("m"); }"""
    program = ctx.create_program(HEADER + source)
    assert [program.launch(go=go).output for go in (1, 0)] == ["wwwwm", "m"]


def test_text_that_finds_no_room_is_counted(model):
    output = run(
        model, 'int main(void) { for (int n = 0; n < 9; n++) printf("%d", n); }', {"printf_bytes": 40}
    )
    assert output.output == "012[6 calls of printf found no room; raise printf_bytes from 40]\n"
