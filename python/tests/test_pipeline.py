import json
import os
import subprocess
import sys

import numpy as np
import pytest

import gpuloom as loom

FILES = {
    "cl/other.cl": "kernel void unused(int x) {}",
    "cl/move.cl": """kernel void slide(global float4 *p, global const int *hops, float by, int n) {
        if (get_global_id(0) < n) p[get_global_id(0)].x += by * hops[get_global_id(0)];
    }""",
    "shaders/quad.vert": """#version 330 core
        layout(location = 0) in vec2 pos; out vec2 uv;
        void main() { uv = 0.5 * pos + 0.5; gl_Position = vec4(pos, 0, 1); }""",
    "shaders/gain.frag": """#version 330 core
        in vec2 uv; uniform sampler2D iChannel0; uniform float gain; out vec4 c;
        void main() { c = gain * texture(iChannel0, uv); }""",
    "shaders/point.vert": "in vec4 p; void main() { gl_Position = vec4(p.xy / 4.0 - 1.0, 0, 1); }",
    "shaders/tile.vert": """#version 330 core
        layout(location = 0) in vec2 corner; layout(location = 2) in float side;
        layout(location = 1) in vec2 at;
        uniform mat4 view;
        void main() { gl_Position = vec4((at + side * corner) / 4.0 - 1.0, 0, view[3][3]); }""",
    "shaders/flat.frag": "uniform vec4 color; out vec4 c; void main() { c = color; }",
    "scripts/all.py": """
import numpy as np
config = {
    "simulation_name": "All", "description": "Every key.",
    "parameters": {"n": (2, "int", 1), "dt": (1.0, "float", None), "gain": (2.0, "float", 0.1)},
    "buffers": {"p": ("n", 4, "f4"), "hops": ("n", 1, "i4"),
                "quad": (4, 2, "f4"), "tiles": (2, 3, "f4")},
    "opencl_source": ["../cl/other.cl", "../cl/move.cl"],
    "kernels": {"slide": (None, ("n"), ["p", "hops"], ["dt", "n"])},
    "kernel_pipeline": ["slide"],
    "opengl_shaders": {
        "gain": ("../shaders/quad.vert", "../shaders/gain.frag", ["gain", "iResolution"]),
        "point": ("../shaders/point.vert", "../shaders/flat.frag", ["color"]),
        "tile": ("../shaders/tile.vert", "../shaders/flat.frag", []),
    },
    "textures_2d": {"seed": (1, 1), "twice": ("n", 1)},
    "fbos": {"fbo": "twice"},
    "fs_pipeline": [("gain", "fbo", ["seed"]), ("gain", "default", ["twice"])],
    "render_pipeline": [
        ("point", "n", "p", None),
        ("tile", 1, "quad", None,
         {"mode": "TRIANGLE_STRIP", "attribs": [2],
          "instance_buffer": "tiles", "instance_attribs": [2, 1]}),
    ],
}
def init():
    n = config["parameters"]["n"][0]
    return {
        "p": [[0.5, i + 0.5, 0, 0] for i in range(n)], "hops": np.arange(n),
        "quad": [[0, 0], [1, 0], [0, 1], [1, 1]], "tiles": [[5, 6, 2], [0, 6, 1]],
        "__textures_2d__": {"seed": np.full((1, 1, 3), 0.25)},
    }
""",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "add.frag").write_text(
        "void mainImage(out vec4 c, vec2 p) { c = texture(iChannel0, p / iResolution.xy) + 0.25; }"
    )
    return tmp_path


ADDER = {"size": [4, 2], "pipeline": [["add.frag", "iChannel0"]]}


def test_a_glcl2_script_runs_its_kernels_then_its_shaders_then_its_draws(folder):
    p = loom.Pipeline(folder / "scripts/all.py", None, (8, 8), {"n": 3})
    p.run(2)
    expected = np.full((8, 8, 4), [1, 1, 1, 4], np.float32)
    expected[[0, 1, 2], [0, 2, 4]] = expected[6:, 5:7] = 0.8, 0.8, 1, 0.5
    np.testing.assert_allclose(p.download("screen"), expected, rtol=1e-6)
    assert p.download("twice").tolist() == [[[0.5, 0.5, 0.5, 2]] * 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"fbos"', '"fbo"', "no key `fbo`"),
        ('["slide"]', '["glide"]', "no `glide`"),
        ('(4, 2, "f4")', '(4, "f4")', "wrong form"),
        ('["dt", "n"]', '["dt"]', "takes 4 arguments"),
        ("config = {", "konfig = {", "no `config`"),
    ],
)
def test_a_fault_in_a_script_is_named(folder, old, new, message):
    (folder / "scripts/all.py").write_text(FILES["scripts/all.py"].replace(old, new, 1))
    with pytest.raises(loom.PipelineError, match=message):
        loom.Pipeline(folder / "scripts/all.py")


def test_textures_are_arrays_that_resize_record_and_show_in_a_notebook(folder):
    p = loom.Pipeline(ADDER, base_dir=folder)
    start = np.arange(32).reshape(4, 2, 4).transpose(1, 0, 2) / 64
    p["iChannel0"] = start
    p.record("iChannel0", folder / "f%d.npy", 2)
    assert np.array_equal(np.load(folder / "f1.npy"), start + 0.5)
    assert np.array_equal(np.asarray(p["iChannel0"]), start + 0.5)
    p.resize(2, 1)
    assert p.size == (2, 1) and p.renderer
    assert np.array_equal(p.download("iChannel0")[0, 0], start[:, :2].mean(axis=(0, 1)) + 0.5)
    p.save("iChannel0", folder / "t.png")
    assert p._repr_png_() == (folder / "t.png").read_bytes()
    with pytest.raises(loom.ArgumentError, match="a width and a height"):
        loom.Pipeline(ADDER, size=5, base_dir=folder)


def test_the_schema_takes_the_examples_and_knows_every_key(root, folder):
    jsonschema, json5 = pytest.importorskip("jsonschema"), pytest.importorskip("pyjson5")
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "gpuloom", "schema"]))
    examples = list(root.glob("examples/*/*.json"))
    assert len(examples) > 5
    for example in examples:
        jsonschema.validate(json5.loads(example.read_text()), schema)

    step = {"type": "compute_cl", "program": "k.cl", "global": 1, "split": True}
    jsonschema.validate({"pipeline": [step]}, schema)

    kinds = schema["definitions"]
    draw = {"type": "render", "vertex": "add.frag", "program": "add.frag", "output": "t"}
    wrappers = {
        "texture": lambda entry: {"textures": {"t": entry}},
        "buffer": lambda entry: {"buffers": {"b": entry}},
        "draw": lambda entry: {"pipeline": [{**draw, "draw": entry}]},
        **{
            kind: lambda entry, kind=kind: {"pipeline": [{**entry, "type": kind}]}
            for kind in ("compute_cl", "compute_gl", "render", "swap", "copy", "repeat")
        },
    }
    all_keys = {key for kind in wrappers for key in kinds[kind]["properties"]}
    for kind, wrap in wrappers.items():
        with pytest.raises(loom.Error) as caught:
            loom.Pipeline(wrap(dict.fromkeys(all_keys)), base_dir=folder)
        unknown = {key for key in all_keys if f"has no key `{key}`" in str(caught.value)}
        assert all_keys - unknown == set(kinds[kind]["properties"]), kind
        assert not jsonschema.Draft7Validator(schema).is_valid(wrap({"misspelt": 1}))


def test_a_window_goes_on_from_where_the_pipeline_is_and_gives_it_back(folder, script, monkeypatch):
    if "GPULOOM_PACK" in os.environ:
        pytest.skip("a packed run has no display")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
        try:
            printed = script(f"""
                import os, signal, threading
                p = loom.Pipeline({ADDER!r}, base_dir={str(folder)!r})
                p.run(2)
                p.view(frames=3)
                p.run(1)
                p.view("iChannel0", frames=2)
                threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
                try:
                    p.view(paused=True)
                except KeyboardInterrupt:
                    print(p.frame, np.unique(p.download("iChannel0")))
            """)
        finally:
            server.terminate()
    assert printed == "8 [2.]\n"


def test_with_no_display_view_points_to_run(folder, monkeypatch):
    for name in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(loom.DeviceError, match="gpuloom run"):
        loom.Pipeline(ADDER, base_dir=folder).view()
