"""OCCA's notation against the same loops in order, in the forms for a CPU and for a GPU."""

import random
import re

import numpy as np
import pytest

import gpuloom as loom

EACH = "for (int e = 0; e < K[p]; ++e; @inner)"


@pytest.fixture(params=["auto", "gpu"], autouse=True)
def form(request, monkeypatch):
    monkeypatch.setenv("GPULOOM_RUNNER", request.param)


def run(source, sizes, in_order=False, n=3):
    """Runs `f` twice, over A, B and C with a value for each element."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.integers(0, 99, sum(sizes), dtype=np.uint32) for name in "ABC"}
    matrix = np.array([[3]], np.uint32)
    with loom.Runner(sizes) as r:
        r.define_bindings(
            *(loom.InOut(name).bind(array).align(32) for name, array in arrays.items()),
            loom.Input("M").bind(matrix).to_matrix(),
            loom.Scalar("n").bind(n),
        )
        r.allocate_device()
        copied = [r.param(name).copy_back() for name in arrays]
        config = r.configure_kernel("f", *copied, r.param("M"), r.param("n"))
        if in_order:
            plain = re.sub(r"; @\w+|@restrict", "", source).replace("@kernel", "kernel")
            r.build_kernel(
                plain.replace("ARGS", config.opencl_signature).replace("uint*", "global uint*"), "f"
            )
        else:
            r.build_kernel(source.replace("ARGS", config.signature), "f")
        for _ in range(2):
            r.execute_kernel("f", global_size=1 if in_order else None)
        return np.stack(list(arrays.values())), r.explain("f")


def check(source, sizes=(5, 0, 700, 1)):
    result, plan = run(source, sizes)
    np.testing.assert_array_equal(result, run(source, sizes, in_order=True)[0], source)
    return plan


def kernel(body, before=""):
    return f"""@kernel void f(ARGS) {{ {before}
        for (int p = 0; p < NPART; ++p; @outer) {{
            uint* a = A_PART(p); uint* b = B_PART(p); uint* c = C_PART(p);
            {body}
        }}
    }}"""


class Writer:
    """Random statements whose `@inner` loops have independent rounds."""

    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), 0

    def value(self, known):
        pick = self.rng.choice
        return f"({pick(known)} * {pick('357')}u {pick('+^-')} {pick(known)})"

    def inner(self, known):
        pick, (to, other) = self.rng.choice, self.rng.sample("abc", 2)
        store = f"{to}[e] {pick(['=', '+='])} {self.value([*known, 'e'])} + {other}[K[p] - 1 - e];"
        return pick(
            [
                f"for (int e = 0; e < K[p]; ++e; @inner) {store}",
                f"for (int e = 0; e < KpartMax; e++; @inner) if (e < K[p]) {{ {store} }}",
                f"for (int e = 0; e < KpartMax; e++; @inner){{ if (e >= K[p]) continue; {store} }}",
                f"for (int e = K[p] - 1; e >= 0; e -= 2; @inner) {store}",
                f"for (int e = 1; e <= min((long)({pick(known)} % 9u), K[p] - 1); e += 3; @inner)"
                + store,
                f"MATMUL_{pick(['M', 'ADD_M'])}({other}, {to}, K[p]);",
            ]
        )

    def block(self, known, depth):
        known, text, pick = list(known), "", self.rng.choice
        for _ in range(self.rng.randint(1, 3) + (depth == 0)):
            self.names += 1
            new, value = f"v{self.names}", self.value(known)
            kind = self.rng.randrange(11 if depth < 2 else 6)
            if kind < 3:
                text += self.inner(known)
            elif kind == 3:
                text += f"uint {new} = {value} + {pick(['1', '(K[p] ? a[0] : 0)'])};"
                known.append(new)
            elif kind == 4:
                text += f"s = {value}; if (K[p]) {pick('abc')}[K[p] / 2] += s;"
            elif kind == 5:
                text += f"if ({value} % 5u == 0) continue;"
            elif kind == 6:
                branches = [self.block(known, depth + 1) for _ in range(2)]
                text += f"if ({value} % 2u) {branches[0]} else {branches[1]}"
            elif kind < 9:
                bound, body = pick(["2", "n", "p % 3"]), self.block([*known, new], depth + 1)
                text += f"for (int {new} = 0; {new} < {bound}; {new}++) {body}"
            else:
                body = self.block(known, depth + 1)
                loop = f"while ({new}-- > 0) {{ {body} if (s % 7u == 0) break; }}"
                text += f"{{ int {new} = {value} % 4u; {loop} }}"
            text += "\n"
        return f"{{ {text} }}"


@pytest.mark.parametrize("seed", range(8))
def test_random_kernels_mean_what_their_loops_do_in_order(seed):
    body = "uint s = p;" + Writer(seed).block(["s", "p", "(uint)n", "(uint)K[p]"], 0)
    assert "in order" not in check(kernel(body))


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (
            "uint s = 0; for (int e = 0; e < K[p]; ++e; @inner) s += a[e]; if (K[p]) b[0] = s;",
            "change `s`",
        ),
        ("if (K[p]) for (int e = 1; e < K[p]; ++e; @inner) b[0] += a[e];", "one place"),
        ("for (int e = 0; e < K[p]; ++e; @inner) { if (a[e] > 95) break; b[e] = 1; }", "`break`"),
        ("for (int e = 1; e < K[p]; e *= 2; @inner) b[e] = e;", "count"),
        (f"{EACH} if (K[p] > 2) for (int i = 0; i < 3; i++) b[i] += a[e];", "one place"),
        (f"{EACH} b[a[e] % K[p]] += 1;", "may update"),
        (f"{EACH} {{ const int half_e = e / 2; b[half_e] += a[e]; }}", "may update"),
        (f"{EACH} if (e > 0) a[e] += a[e - 1];", "neighbouring"),
        (f"{EACH} A_PART(2)[e] = b[e]; {EACH} c[e] = A_PART(2)[e];", "one place"),
        ("MATMUL_M(a, B_PART(2), K[p]); MATMUL_M(B_PART(2), c, K[p]);", "one place"),
    ],
)
def test_a_loop_whose_rounds_depend_on_each_other_runs_in_order(body, why):
    assert why in check(kernel(body))


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        (f"{EACH} {{ const int row = e / 4, i = e % 4; b[4 * row + i] += a[e]; }}", 1),
        (f"{EACH} {{ uint* to = b + e; uint own[2]; own[0] = a[e]; *to += own[0]; }}", 1),
        (f"{EACH.replace('inner', 'outer')} for (int i = 0; i < 1; ++i; @inner) b[e + i] = e;", 1),
        ("for (int e = 0; e < K[p]; ++e) for (int i = 0; i < 1; ++i; @inner) b[e + i] = e;", 1),
        ("for (int e = 0; e < K[p]; ++e) MATMUL_M(a + e, b + e, 1);", 1),
        (f"uint t[KpartMax]; {EACH} t[e] = a[e]; {EACH} a[e] = t[K[p] - 1 - e];", 2),
        ("uint t[KpartMax]; MATMUL_M(a, t, K[p]); MATMUL_ADD_M(t, b, K[p]);", 2),
    ],
)
def test_common_shapes_take_few_launches(body, launches):
    assert len(check(kernel(body)).splitlines()) == launches


@pytest.mark.parametrize(
    "body",
    [
        f"uint t[2]; t[0] = 7; const uint old = t[0]; t[0] = 9; {EACH} a[e] = old + t[0];",
        f"Row row = {{{{1, 2}}}}; row.at[0] = p; {EACH} a[e] = row.at[0];",
        f"Row row = {{{{1, 2}}}}; {EACH} row.at[0] += a[e]; if (K[p]) b[0] = row.at[0];",
        f"uint2 pair = 1; pair[0] = p; {EACH} a[e] = pair.x;",
        f"switch (p) case 1: a[0] = 1; {EACH} b[e] = a[e];",
    ],
)
def test_what_changes_between_loops_is_noticed(body):
    row = "typedef struct __attribute__((packed)) { uint at[2]; } Row;"
    check(row + kernel(body))


def test_a_product_reads_numbers_as_they_are_declared():
    body = "const unsigned char* bytes = (const unsigned char*)a; {} MATMUL_M(bytes, b, K[p]);"
    (a, b, _), _ = run(kernel(body.format(f"{EACH} a[e] = 200 + e;")), [9])
    np.testing.assert_array_equal(b, 3 * a.view(np.uint8)[:9].astype(int))


def test_a_partitions_own_array_may_be_larger_than_any_stack():
    body = f"uint t[KpartMax]; {EACH} t[e] = a[e]; {EACH} b[e] = t[K[p] - 1 - e];"
    (a, b, _), _ = run(kernel(body), [3_000_000])
    np.testing.assert_array_equal(b, a[::-1])


def test_names_of_plain_c_work():
    source = "uint sign(uint x) { return x + 1; }" + kernel(
        f"uint* __restrict__ to = b; {EACH} to[e] = sign((int64_t)sqrtf(a[e] * a[e] + 0.5));"
    )
    (a, b, _), _ = run(source, [9])
    np.testing.assert_array_equal(b, a + 1)


def test_code_around_the_outer_loops_runs_once():
    check(
        """@kernel void f(ARGS) {
            uint* first = A_PART(0);
            const uint seed = first[0]++;
            for (int pass = 0; pass < n; pass++) {
                for (int p = NPART - 1; p >= 0; --p; @outer)
                    for (int e = 0; e < K[p]; ++e; @inner) B_PART(p)[e] += seed + pass + first[1];
                first[1] += B_PART(2)[3];
            }
            for (int p = 0; p < NPART; p += 2; @outer) {
                uint w[3] = {p, 2, seed};
                w[1] += K[p];
                for (int e = 0; e < K[p]; ++e; @inner) C_PART(p)[e] = w[e % 3];
            }
        }"""
    )


def test_pointers_get_the_address_space_of_what_they_point_at():
    source = """
        typedef struct { uint x, y; } Pair;
        const uint TABLE[2] = {10, 20};
        static uint sum(const uint* v, int n) { uint s = 0; while (n--) s += *v++; return s; }
        @kernel void f(ARGS) {
          for (int p = 0; p < NPART; ++p; @outer) {
            @restrict const uint *a = A_PART(p), *none = 0;
            for (int e = 0; e < K[p]; ++e; @inner) {
              Pair pair = {1, 2};
              uint own[2] = {e, pair.y}, *q = own, *out;
              out = (uint*)C_PART(p) + e;
              *out = sum(q, 2) + sum(a + e, 1) + sum(TABLE, 2) + (none == 0);
            }
          }
        }"""
    (a, _, c), _ = run(source, [4, 300])
    np.testing.assert_array_equal(c, np.r_[:4, :300] + 2 + a + 30 + 1)


@pytest.mark.parametrize("sizes", [[300_000], [i * 7 % 23 for i in range(3000)], [0, 0]])
def test_any_partitioning_works(sizes):
    body = "for (int e = 0; e < KpartMax; ++e; @inner) if (e < K[p]) b[e] = a[e] + p;"
    (a, b, _), plan = run(kernel(body), sizes)
    np.testing.assert_array_equal(b, a + np.repeat(range(len(sizes)), sizes))
    assert re.fullmatch(r"f_region\d: \d+ work-groups\n", plan)


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "static"),
    [
        (1, 1, "f8", False),
        (3, 10, "f4", True),
        (10, 10, "f8", True),
        (35, 60, "f4", False),
        (300, 84, "f8", False),
        (2, 3500, "f8", False),
    ],
)
def test_products_match_numpy(rows, columns, dtype, static):
    rng, sizes = np.random.default_rng(1), [37, 0, 1, 150]
    d, e = rng.normal(size=(2, rows, columns)).astype(dtype)
    u, (x, y) = rng.normal(size=(columns, 188)).astype(dtype), rng.normal(size=(2, rows, 188))
    expected = [(d + e).astype("f8") @ u, y + e.astype("f8") @ u]
    operators = [loom.Input("D").bind(d).to_matrix(), loom.Input("E").bind(e).to_matrix()]
    with loom.Runner(sizes) as r:
        r.define_bindings(
            *(operator.static() if static else operator for operator in operators),
            loom.Input("U").bind(u),
            loom.InOut("X").bind(x).convert(dtype),
            loom.InOut("Y").bind(y).align(256),
        )
        r.allocate_device()
        copied = [r.param(name).copy_back() for name in "XY"]
        config = r.configure_kernel("f", *map(r.param, "DEU"), *copied)
        source = """@kernel void f(%s) { for (int p = 0; p < NPART; ++p; @outer) {
            MATMUL_D(U_PART(p), X_PART(p), K[p]);
            MATMUL_ADD_E(U_PART(p), X_PART(p), K[p]);
            MATMUL_ADD_E(U_PART(p), Y_PART(p), K[p]); } }"""
        r.build_kernel(source % config.signature, "f")
        r.execute_kernel("f")
        assert r.stats()["launches"] == 1
    np.testing.assert_allclose([x, y], expected, atol=1e-4 if dtype == "f4" else 1e-11)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("@shared uint s[4];", "`@shared`"),
        ("for (int e = 0; e < K[p]; ++e; @inner) a[e] = oops;", "oops"),
        ("for (int e = 0; e < K[p]; ++e; @tile(4)) a[e] = 1;", "`@tile`"),
        ("{ a[0] = 1 }", "`;`"),
        ("MATMUL_M(a, b);", "few arguments"),
    ],
)
def test_faults_are_shown_at_the_users_own_line(line, words):
    with pytest.raises(loom.BuildError, match=f"(?s){words}.*<source>:4:"):
        run(kernel(line), [3])
