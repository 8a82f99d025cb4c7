import numpy as np
import pytest

import gpuloom as loom


def test_the_daily_workflow(tmp_path):
    (tmp_path / "lib.cl").write_text("//>>>macro DOUBLE\nv *= 2;\n//>>>macro BROKEN\n\nv = nope;\n")
    (tmp_path / "move.cl").write_text("""
        typedef float real;
        kernel void move(global const real *pos, global real *out, real dt, int iStep) {
            real v = pos[get_global_id(0)] + dt * iStep * SCALE;
            //<<<RULE
            out[get_global_id(0)] = v;
        }""")
    library, ws = loom.Library(tmp_path / "lib.cl"), loom.Workspace()

    def load(rule):
        return ws.load(tmp_path / "move.cl", macros={"RULE": rule}, defines={"SCALE": 10})

    with pytest.raises(loom.BuildError, match=r"lib\.cl:5:5") as caught:
        load(library.macros["BROKEN"])
    assert "nope" in caught.value.log and "v = nope;" in caught.value.expanded
    program = load(library.macros["DOUBLE"])
    assert program.kernels["move"].params[0] == ("pos", "float*", "global", True)
    assert "v *= 2;" in program.expanded and library.macros["DOUBLE"] == "v *= 2;"

    ws["pos"] = np.array([1.0, 2.0])
    ws.create_buffer("next", 2, np.float32)
    ws.params.update(dt=0.5)
    with ws.record() as loop:
        ws.launch("move", 2, out="next")
        ws.swap("pos", "next")
        with pytest.raises(loom.ArgumentError, match="while recording"):
            ws.download("pos")
    loop.run(2)
    ws.params["dt"] = 0
    loop.run(2).wait()
    result = ws.download("pos")
    assert (result.tolist(), result.dtype, loop.rounds) == ([56, 72], np.float64, 4)
    assert ws.stats() | {"allocations": 0} == dict(
        launches=4, builds=1, allocations=0, bytes_to_device=8, bytes_to_host=8
    )


def test_buffers_by_name(ws):
    ws["x"] = np.arange(6, dtype=np.float32).reshape(2, 3)
    buffer = ws["x"]
    assert (buffer.shape, buffer.dtype, buffer.nbytes, len(buffer)) == ((2, 3), np.float32, 24, 2)
    first = ws.launch("twice", 6, x=buffer)
    ws.launch("twice", 1, after=[first], args={"x": "x"}).wait()
    assert first.done and np.asarray(buffer).tolist() == [[0, 2, 4], [6, 8, 10]]
    assert np.array_equal(buffer.view(np.uint8), np.asarray(buffer).view(np.uint8))
    ws.upload("x", [7], offset=20)
    assert ws.download("x", offset=16).tolist() == [8, 7]

    ws.make_buffers({"raw": 8})
    ws.fill("raw", 1)
    ws.ensure("raw", 12)
    assert ws.download("raw", out=np.empty(3, np.uint32)).tolist() == [0x01010101] * 2 + [0]
    ws["copy"] = ws["x"]
    ws.fill("x", 0)
    assert ws.download("copy")[1, 1] == 8
    ws.copy("x", "copy")
    assert not ws.download("copy").any()
    del ws["raw"]
    assert list(ws) == ["x", "copy"] and "raw" not in ws and "x" in ws
    with pytest.raises(loom.ArgumentError, match="did you mean `copy`"):
        ws["cpoy"]


def test_launches_start_without_a_wait(ws):
    ws["x"] = np.zeros(1, np.float32)
    events = [ws.launch("slow", 1, rounds=1) for _ in range(50)]
    while not events[-1].done:
        pass
    assert all(event.done for event in events) and ws.download("x") == 2


def test_params_are_a_mapping(ws):
    ws.params.update({"n": np.int64(3)}, v=np.array([1.5, 2]))
    assert dict(ws.params) == {"n": 3, "v": (1.5, 2.0)}
    with pytest.raises(loom.ArgumentError, match="parameter `w`"):
        ws.params.update(n=4, w="text")
    del ws.params["v"]
    assert ws.params == {"n": 3}


def test_an_exception_discards_a_recording(ws):
    ws["x"] = [1.0]
    with pytest.raises(ZeroDivisionError), ws.record() as loop:
        ws.launch("twice", 1 // 0)
    with pytest.raises(loom.ArgumentError, match="ended well"):
        loop.run(1)
    assert ws.download("x") == 1


def test_closed_objects_say_so(task):
    with loom.Workspace() as ws, task("twice") as twice:
        ws["x"] = [1.0]
        buffer = ws["x"]
    for call in (ws.finish, twice.stats, lambda: np.asarray(buffer)):
        with pytest.raises(loom.Error, match="is closed"):
            call()
    ws.close()


def test_a_pipeline_from_a_file_or_a_dict(root, tmp_path):
    folder = root / "examples" / "vector_add"
    pipeline = loom.Pipeline(folder / "pipeline.json", params={"n": 3})
    pipeline["a"] = [1, 2, 3]
    pipeline.run(frames=2)
    pipeline.save("sum", tmp_path / "sum.npy")
    expected = np.float32([1, 2, 3]) + np.asarray(pipeline["b"])
    assert pipeline.frame == 2 and np.array_equal(np.load(tmp_path / "sum.npy"), expected)
    with pytest.raises(loom.PipelineError, match="can't resize"):
        pipeline.params["n"] = 4

    buffers = {
        name: {"type": "float", "shape": 2, "init": np.arange(2)} for name in ("a", "b", "sum")
    }
    passes = [{"type": "compute_cl", "program": "add.cl", "global": [np.int32(2)]}]
    with loom.Pipeline({"buffers": buffers, "pipeline": passes}, base_dir=folder) as made:
        made.run()
        assert made.download("sum").tolist() == [0, 2] and "sum" in made
    with pytest.raises(loom.PipelineError, match="did you mean `buffers`"):
        loom.Pipeline({"bufers": buffers})


def test_numpy_reads_and_writes_the_same_struct_files(tmp_path):
    (tmp_path / "k.cl").write_text("""
        typedef struct { char tag; struct { float3 at; } inner; short pair[2]; } Body;
        kernel void k(global Body *b) { b += get_global_id(0); b->inner.at.z += b->pair[1]; }""")
    bodies = np.zeros(2, [("pair", ">i8", 2), ("inner", [("at", "f8", 3)]), ("tag", "u1")])
    bodies["pair"], bodies["tag"] = [[1, 2], [3, 4]], 9
    np.save(tmp_path / "in.npy", bodies)
    buffers = {"b": {"type": "Body", "shape": 2, "init": "in.npy"}}
    passes = [{"type": "compute_cl", "program": "k.cl", "global": 2}]
    pipeline = loom.Pipeline({"buffers": buffers, "pipeline": passes}, base_dir=tmp_path)
    pipeline.run()
    pipeline.save("b", tmp_path / "out.npy")
    saved = np.load(tmp_path / "out.npy")
    assert saved["inner"]["at"].tolist() == [[0, 0, 2], [0, 0, 4]] and saved["tag"].tolist() == [
        9,
        9,
    ]


@pytest.mark.parametrize("group_id", ["0", "get_group_id(0)"])
def test_a_range_of_ids_is_a_launch_with_an_offset(ws, group_id):
    ws.load(f"""kernel void ids(global int4 *seen) {{
        seen[get_global_id(1) * 20 + get_global_id(0)] =
            (int4)(get_global_offset(0), get_global_offset(1), get_global_size(0), {group_id});
    }}""")
    ws.create_buffer("seen", (9, 20, 4), np.int32)
    ws.launch("ids", (range(5, 17), range(2, 8)), (4, 3))
    expected = np.zeros((9, 20, 4))
    expected[2:8, 5:17] = [[5, 2, 12, 0 if group_id == "0" else x // 4] for x in range(12)]
    assert np.array_equal(ws.download("seen"), expected)
    with pytest.raises(loom.ArgumentError, match="step of 1"):
        ws.launch("ids", range(0, 8, 2))
