"""The standard headers, against the host's own C library."""

import ctypes
import ctypes.util
import itertools

import numpy as np
import pytest

from .sources import run

UNARY = "cbrt expm1 log1p log10 asin acos atan sinh cosh tanh erf rint nearbyint"
BINARY = "pow hypot atan2 copysign"
VALUES = [0, -0.0, 1e-9, 0.3, -0.5, 1, -1, 2, 2.5, -3.5, 5.7, 10, 2**23 - 0.5, 1e30, np.inf, -np.inf, np.nan]


def test_a_program_as_it_is_written_for_a_pc(ctx):
    headers = ("assert", "inttypes", "limits", "math", "stdio", "stdlib", "string")
    source = r"""
    static int order(const void *a, const void *b) { return strcmp(a, b); }
    char names[][5] = {"pear", "fig", "plum", "date", "", "figs", "kiwi"};
    int three = 3;
    int main(int argc, char **argv) {
        assert(argc == 1 && *argv[0] && !argv[1]);
        qsort(names, 7, sizeof *names, order);
        strcpy(names[0], names[2]);
        for (int n = 0; n < 7; n++) fputs(names[n], stdout), putchar(' ');
        printf("");
        printf(names[6]);
        puts("%");
        fprintf(stderr, "%" PRId64 " %zu %d %d", INT64_MIN, strlen(names[1]),
                strncmp(names[2], names[3], three), abs(-three));
        printf(" %g %g %ld %ld", exp2f(three), pow(10, three), lrintf(three - .5f), lround(three - .5));
        fflush(stdout);
        if (three) exit(EXIT_SUCCESS);
        return 1;
    }"""
    output = run(ctx, "".join(f"#include <{name}.h>\n" for name in headers) + source).output
    assert output == f"fig date fig figs kiwi pear plum plum%\n{-(2**63)} 4 0 3 8 1000 2 3"


@pytest.mark.parametrize(("real", "suffix", "units"), [("float", "f", 2), ("double", "", 16)])
def test_math(model, real, suffix, units):
    libm, kind = ctypes.CDLL(ctypes.util.find_library("m")), getattr(ctypes, f"c_{real}")
    calls = [
        (name + suffix, operands)
        for names, count in ((UNARY, 1), (BINARY, 2))
        for name in names.split()
        for operands in itertools.product(VALUES if count == 1 else VALUES[::2], repeat=count)
    ]
    names = list(dict.fromkeys(name for name, _ in calls))
    cases = "".join(
        f"case {n}: *at = {name}(at[1]{', at[2]' * (name.removesuffix(suffix) in BINARY.split())}); break;"
        for n, name in enumerate(names)
    )
    source = f"""#include <math.h>
    {real} *rows;
    int main(void) {{
        for ({real} *at = rows; at < rows + 3 * {len(calls)}; at += 3) switch ((int)*at) {{ {cases} }}
    }}"""
    rows = np.array([(names.index(name), *operands, 0)[:3] for name, operands in calls], kind)
    run(model, source, rows=rows)
    for (name, operands), got in zip(calls, rows[:, 0], strict=True):
        getattr(libm, name).restype = kind
        expected = getattr(libm, name)(*map(kind, operands))
        close = pytest.approx(expected, rel=units * float(np.finfo(kind).eps), abs=0, nan_ok=True)
        assert got == close, (name, operands)


def test_copies_at_every_alignment_and_overlap(model):
    source = """uint8_t (*rows)[64]; int (*cases)[3], n;
    int main(void) {
        for (int i = 0; i < n; i++) {
            const int to = cases[i][0], from = cases[i][1];
            (from < 32 ? memmove : memcpy)(rows[i] + to, rows[i] + from, cases[i][2]);
        }
    }"""
    cases = np.array([*itertools.product(range(9), [*range(9), *range(32, 36)], [0, 3, 4, 9, 23])], np.int32)
    rows = np.random.default_rng(0).integers(0, 256, (len(cases), 64), np.uint8)
    expected = rows.copy()
    for row, (to, start, count) in zip(expected, cases, strict=True):
        row[to : to + count] = row[start : start + count].copy()
    run(model, source, rows=rows, cases=cases, n=len(cases))
    assert np.array_equal(rows, expected)


def test_a_kernel_may_have_its_own_of_a_name(model):
    source = """__attribute__((noinline)) float erff(float x) { return 7; }
    int qsort = 2; float x = 1; float tanhf(float); int strcmp(const char *, const char *); char a[2];
    int main(void) { printf("%g %d %.2f %d", erff(x), qsort, tanhf(x), strcmp(a, a + 1)); }"""
    assert run(model, source).output == "7 2 0.76 0"
