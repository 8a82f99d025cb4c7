"""Bindings, phases, copies and exchanges."""

import gc

import numpy as np
import pytest

import gpuloom as loom

K = [3, 0, 2]
SCALE = """@kernel void scale(%s) {
    for (int p = 0; p < NPART; ++p; @outer)
        for (int i = 0; i < 2 * K[p]; ++i; @inner) V_PART(p)[i] += dt * U_PART(p)[i];
}"""


def allocated(*bindings, sizes=K, **options):
    r = loom.Runner(sizes, **options)
    r.define_bindings(*bindings)
    r.allocate_device()
    return r


def scaler(u, v, *actions):
    r = allocated(loom.Input("U").bind(u), loom.InOut("V").bind(v), loom.Scalar("dt").bind(1.0))
    usages = [getattr(r.param(name), action)() for name, action in zip("UV", actions, strict=True)]
    r.build_kernel(SCALE % r.configure_kernel("scale", *usages, r.param("dt")).signature, "scale")
    return r


def refused(words):
    return pytest.raises(loom.ArgumentError, match=words)


def test_the_signature_has_its_fixed_order():
    r = allocated(
        loom.Scalar("dt").bind(0.1),
        loom.Scalar("n").bind(np.int32(2)),
        loom.Input("U").bind(np.ones(10)),
        loom.Output("R").bind(np.ones((3, 5))).convert(np.float32).align(64),
        loom.Temp("w").type("i4").size(5),
        *(loom.Input(name).bind(np.eye(2)).to_matrix() for name in ["Ds", "Dr"]),
        loom.Input("M").bind(np.eye(2)).to_matrix().static(),
    )
    config = r.configure_kernel("f", *map(r.param, ["n", "w", "Ds", "U", "M", "dt", "Dr", "R"]))
    assert config.signature == (
        "const int_t* K, const double* Dr, const double* Ds, int* w_global, "
        "const int_t* w_offsets, const double* U_global, const int_t* U_offsets, "
        "float* R_global, const int_t* R_offsets, const int n, const double dt"
    )
    assert [list(r.offsets(name)) for name in "UR"] == [[0, 6, 6, 10], [0, 16, 16, 32]]


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (("no_copy", "no_copy"), [20, 11]),
        (("copy_to", "copy_back"), [12, 12]),
        (("no_copy", "copy"), [21, 21]),
        (("copy", "copy_to"), [20, 22]),
    ],
)
def test_each_action_copies_at_its_own_time(actions, expected):
    u, v = np.ones(10), np.full(10, 10.0)
    r = scaler(u, v, *actions)
    u[:], v[:] = 2, 20
    r.execute_kernel("scale")
    after_kernel = v[0]
    r.copy_from_device("V")
    assert [after_kernel, v[9]] == expected


@pytest.mark.parametrize("align", [1, 128])
@pytest.mark.parametrize("sizes", [K, [40_000, 1, 90_000]])
@pytest.mark.parametrize("order", "CF")
def test_every_host_form_is_column_major_on_the_device(align, sizes, order):
    whole = np.asarray(np.arange(3.0 * sum(sizes)).reshape(3, -1), order=order)
    cuts = np.cumsum(sizes)[:-1]
    for data in [whole, np.split(whole, cuts, axis=1), np.split(whole.T.ravel(), 3 * cuts)]:
        flat, matrix = np.zeros(whole.size, ">f4"), np.zeros_like(whole)
        r = allocated(
            loom.Input("U").bind(data).convert("f4").align(align),
            loom.Output("flat").bind(flat),
            loom.Output("matrix").bind(np.split(matrix, cuts, axis=1)).align(align),
            sizes=sizes,
            int_type=np.int32,
        )
        config = r.configure_kernel(
            "f", r.param("U"), r.param("flat").copy_back(), r.param("matrix").copy_back()
        )
        source = """__kernel void f(%s) { int i = get_global_id(0), p = get_global_id(1);
            if (i < 3 * K[p]) matrix_PART(p)[i] = flat_PART(p)[i] = U_PART(p)[i]; }"""
        r.build_kernel(source % config.opencl_signature, "f")
        r.execute_kernel("f", global_size=(3 * max(sizes), 3))
        np.testing.assert_array_equal(flat, whole.T.ravel())
        np.testing.assert_array_equal(matrix, whole)


def test_a_static_operator_is_embedded_digit_for_digit():
    matrix, out = np.array([[0.1, 1e-320, -1 / 3], [np.pi, 1e300, -0.0]]), np.zeros(6)
    r = allocated(
        loom.Input("M").bind(matrix).to_matrix().static(), loom.Output("O").bind(out), sizes=[1]
    )
    source = """@kernel void f(%s) { for (int p = 0; p < NPART; ++p; @outer)
        for (int i = 0; i < 6; ++i; @inner) O_PART(p)[i] = M[i / 2][i %% 2]; }"""
    r.build_kernel(source % r.configure_kernel("f", r.param("O").copy_back()).signature, "f")
    r.execute_kernel("f")
    assert out.tobytes() == matrix.T.tobytes()


def test_scalars_keep_their_values_and_loops_see_them():
    v = np.zeros(10)
    r = scaler([np.ones(6), [], np.ones(4)], v, "no_copy", "no_copy")
    gc.collect()
    r.execute_kernel("scale", dt=2)
    r.execute_kernel("scale")
    with r.record() as loop:
        r.execute_kernel("scale")
        r.execute_kernel("scale", dt=100)
        with refused("while recording"):
            r.copy_to_device("U")
    r.params["dt"] = 0.5
    before = r.stats()
    loop.run(10)
    config = r.configure_kernel("scale", *map(r.param, ["U", "V", "dt"]))
    r.build_kernel(SCALE % config.signature, "scale")
    assert r.stats() == before | {"launches": before["launches"] + 20}
    r.execute_copy(r.configure_copy(r.param("V").copy_back()))
    assert list(v) == [4 + 10 * 100.5] * 10


def test_an_exchange_reads_everything_before_it_writes():
    u, v = np.arange(10.0), np.zeros(5, "f4")
    r = allocated(loom.InOut("U").bind(u).align(64), loom.Output("V").bind(v))
    r.exchange(r.define_exchange("U", "V", [(0, [5, 5], 2, np.array([1, 0])), (1, [], 1, [])]))
    r.exchange(r.define_exchange("U", "U", [(0, [0, 1], 2, [3, 2]), (2, [3, 2], 0, [0, 1])]))
    r.exchange(r.define_exchange("U", "U", []))
    r.execute_copy(r.configure_copy(r.param("U").copy_back(), r.param("V").copy_back()))
    assert (list(u), list(v)) == ([9, 8, 2, 3, 4, 5, 6, 7, 1, 0], [0, 0, 0, 5, 5])
    for route, words in [
        ((0, [6], 2, [0]), "index 6, but partition 0 of `U` has 6"),
        ((0, [-1], 2, [0]), "route 0"),
        ((0, [0.5], 2, [0]), "integers"),
        ((3, [0], 2, [0]), "partition 3"),
        ((0, [0, 1], 2, [0]), "2 values to 1 places"),
        ((0, [0, 1], 2, [0, 0]), "two values go to index 0 of partition 2"),
    ]:
        with refused(words):
            r.define_exchange("U", "V", [route])


@pytest.mark.parametrize(
    ("binding", "words"),
    [
        (loom.Input("X").bind([np.ones(3), np.ones(2)]), "2 arrays, but there are 3 partitions"),
        (loom.Input("X").bind([np.ones(6), [], np.ones(2)]), "partition 2 has 1 values"),
        (loom.Input("X").bind(np.ones(7)), "7 values"),
        (loom.Input("X").bind(np.ones((5, 2))), r"\(5, 2\)"),
        (loom.Input("X").bind(np.ones((1, 1, 5))), r"\(1, 1, 5\)"),
        (loom.Input("X").bind(np.ones(5)).convert("i4"), "float64"),
        (loom.Input("X").bind(np.ones(5)).align(24), "power of two"),
        (loom.Input("X").bind(np.ones(5)).to_matrix(), "rows and columns"),
        (loom.Input("X"), "no array"),
        (loom.Output("X").bind([1.0] * 5), "can change"),
        (loom.Temp("X").size(5), "`type`"),
        (loom.Temp("X").type("f4").size(5 << 29), "offsets go past 2147483647"),
        (loom.Scalar("X").bind(2.5).type("i4"), "2.5"),
        (loom.Scalar("X").bind([1, 2]), "one number"),
    ],
)
def test_a_bad_binding_is_named_and_nothing_is_defined(binding, words):
    r, good = loom.Runner(K, int_type=np.int32), loom.Scalar("dt").bind(1.0)
    with refused(f"`X`.*{words}"):
        r.define_bindings(good, binding)
    r.define_bindings(good)
    with refused("`dt` is bound twice"):
        r.define_bindings(good)


def test_calls_out_of_order_say_what_comes_first():
    r = loom.Runner(K)
    r.define_bindings(loom.Input("U").bind(np.ones(10)))
    with refused("`configure_kernel` can't come before `allocate_device`"):
        r.configure_kernel("f", r.param("U"))
    r.allocate_device()
    for call in [r.allocate_device, r.define_bindings]:
        with refused("can't come after `allocate_device`"):
            call()
    with refused("not been configured"):
        r.build_kernel(SCALE, "f")
    r.configure_kernel("f", r.param("U"))
    with refused("not been built"):
        r.execute_kernel("f")
    r.close()
    with refused("closed"):
        r.finish()


def test_a_refused_call_leaves_host_and_device_alone():
    u, v = np.ones(10), np.full(10, 5.0)
    r = scaler(u, v, "copy_to", "copy")
    usages = [r.param("U").copy_to(), r.param("V").copy(), r.param("dt")]
    signature = r.configure_kernel("scale", *usages).signature
    v[:] = 7
    for call, words in [
        (lambda: r.configure_kernel("scale", r.param("UU")), "(?s)`UU`.*did you mean `U`"),
        (lambda: r.configure_copy(r.param("U"), r.param("U")), "`U` is given twice"),
        (
            lambda: r.build_kernel(
                SCALE % signature.replace("const double* U", "const float* U"), "scale"
            ),
            "about `U`",
        ),
        (lambda: r.build_kernel(SCALE % f"{signature}, int extra", "scale"), "about `extra`"),
        (lambda: r.execute_kernel("scale", dt=[1, 2]), "`dt`"),
        (lambda: r.execute_kernel("scale", td=1), "`td`"),
        (lambda: r.execute_kernel("scale", global_size=4), "no launch size"),
    ]:
        with refused(words):
            call()
    assert list(v) == [7] * 10
    r.copy_from_device("V")
    assert list(v) == [5] * 10


def test_a_value_that_does_not_convert_leaves_every_partition_alone():
    parts = [np.ones(3), np.ones(0), np.ones(2)]
    r = allocated(loom.InOut("U").bind(parts).convert("f4").align(64))
    parts[0][:], parts[2][1] = 2, 1e300
    with refused("`U`"):
        r.copy_to_device("U")
    r.copy_from_device("U")
    assert list(np.concatenate(parts)) == [1] * 5


def test_a_refused_copy_of_several_bindings_changes_none():
    x, y, z = np.ones(3), np.ones(3), np.ones(3, np.float32)
    with loom.Runner([2, 1]) as r:
        r.define_bindings(
            loom.InOut("X").bind(x),
            loom.InOut("Y").bind(y).convert("f4"),
            loom.InOut("Z").bind(z).convert("f8"),
        )
        r.allocate_device()
        x[:], y[2] = 5, 1e300
        with pytest.raises(loom.ArgumentError, match="`Y`"):
            r.execute_copy(r.configure_copy(r.param("X").copy_to(), r.param("Y").copy_to()))
        config = r.configure_kernel("f", r.param("X").copy_back(), r.param("Z").copy_back())
        r.build_kernel(f"kernel void f({config.opencl_signature}) {{ *Z_PART(1) = 1e300; }}", "f")
        with pytest.raises(loom.ArgumentError, match="`Z`"):
            r.execute_kernel("f", global_size=1)
        assert x.tolist() == [5] * 3
        r.copy_from_device("X")
        assert x.tolist() == [1] * 3


def test_a_static_operator_may_hold_numbers_that_are_not_finite():
    matrix, out = np.array([[np.nan, -np.inf, np.inf]]), np.zeros(3)
    with loom.Runner([1]) as r:
        r.define_bindings(loom.Input("M").bind(matrix).static(), loom.Output("V").bind(out))
        r.allocate_device()
        signature = r.configure_kernel("f", r.param("V").copy_back()).opencl_signature
        body = "V_global[get_global_id(0)] = M[get_global_id(0)][0];"
        r.build_kernel(f"kernel void f({signature}) {{ {body} }}", "f")
        r.execute_kernel("f", global_size=3)
    np.testing.assert_array_equal(out, matrix[0])
