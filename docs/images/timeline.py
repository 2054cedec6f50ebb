"""Draws timeline.png, the README's picture: python docs/images/timeline.py"""

from pathlib import Path

from matplotlib.figure import Figure

import triton_amd_gather as tag
from triton_amd_gather.workloads import WORKLOADS

ARCH = "gfx1250"


def main() -> None:
    figure = Figure(figsize=(11, 6), layout="constrained")
    panels, end = figure.subplots(2, sharex=True), 0
    for panel, mode, who in zip(panels, ("off", "auto"), ("stock Triton", 'gather_mode="auto"'), strict=True):
        with tag.simulate(ARCH) as sim:
            WORKLOADS["moe"].run(gather_mode=mode).check()
        launch = sim.launches[-1]
        launch.timeline(axes=panel)
        panel.set_title(f"{who}: {launch.loop.instructions:.0f} instructions in the loop", loc="left")
        end = max(end, panel.get_xlim()[1])
    panels[0].set(xlim=(0, end), xlabel="")
    figure.suptitle(f"MoE gather GEMM on {ARCH}: one workgroup alone in a timing model, not a measurement")
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
