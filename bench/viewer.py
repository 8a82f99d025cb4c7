"""Times the viewer on a display of its own: `viewer.py GPULOOM`. It needs Xvfb."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
WIDTH, HEIGHT = 1600, 900
OVERHEADS = [
    ("reaction_diffusion/pipeline.json --set steps=4", 500),
    ("fluid/pipeline.json", 80),
    ("molecules/pipeline.json", 60),
    ("heat/pipeline.json --set steps=1000", 200),
]


def seconds(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def overhead(gpuloom: str, job: str, frames: int) -> None:
    """The time of further frames, so that starting up cancels out."""
    file, *flags = job.split()

    def per_frame(verb: str) -> float:
        command = gpuloom, verb, str(EXAMPLES / file), *flags, "--frames"
        return (seconds(*command, str(frames + 10)) - seconds(*command, "10")) / frames

    pairs = [(per_frame("run"), per_frame("view")) for _ in range(3)]
    run, view = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{job}: {1e3 * run:.1f} ms a frame; the viewer adds {view / run - 1:.1%}")


def edits_and_rest(gpuloom: str, folder: Path) -> None:
    def edit(red: int) -> float:
        started = time.perf_counter()
        shader.write_text(f"void main() {{ gl_FragColor = vec4({red} / 255.0, 0, 0, 1); }}")
        with (folder / "Xvfb_screen0").open("rb", buffering=0) as screen:
            while screen.seek(-4 * (WIDTH * 550 + 940), os.SEEK_END) and screen.read(3)[2] != red:
                time.sleep(0.002)
        return time.perf_counter() - started

    def used() -> float:
        """The viewer's seconds of CPU time so far."""
        stat = Path(f"/proc/{viewer.pid}/stat").read_text().split()
        return (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK")

    shader = folder / "a.frag"
    shader.write_text("void main() { gl_FragColor = vec4(0); }")
    with subprocess.Popen([gpuloom, "view", shader]) as viewer:
        time.sleep(2)
        delays = [edit(red) for red in range(100, 120)]
        viewer.terminate()
    print(f"an edit shows in {1e3 * statistics.median(delays):.0f} ms, compiling included")
    with subprocess.Popen(
        [gpuloom, "view", EXAMPLES / "fluid/pipeline.json", "--paused"]
    ) as viewer:
        time.sleep(3)
        before = used()
        time.sleep(10)
        print(f"a paused window takes {used() - before:.2f} s of CPU time in 10 s")
        viewer.terminate()


def main(gpuloom: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        screen = f"-displayfd 1 -nolisten tcp -noreset -screen 0 {WIDTH}x{HEIGHT}x24 -fbdir".split()
        with subprocess.Popen(
            ["Xvfb", *screen, folder], stdout=subprocess.PIPE, text=True
        ) as server:
            assert server.stdout
            os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
            try:
                edits_and_rest(gpuloom, Path(folder))
                for job, frames in OVERHEADS:
                    overhead(gpuloom, job, frames)
            finally:
                server.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
