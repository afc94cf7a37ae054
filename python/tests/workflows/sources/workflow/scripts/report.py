from pathlib import Path

from neighbour import SUFFIX

job = globals()["snakemake"]
Path(job.output[0]).write_text(f"{job.config['greeting']} {job.params.weights} {SUFFIX}\n")
