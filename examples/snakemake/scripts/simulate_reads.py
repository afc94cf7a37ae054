"""Makes up one sample's reads, and plants GATTAC in every tenth. The sample's name is the seed."""

import random
from pathlib import Path

# Snakemake defines this variable before it runs the script.
job = globals()["snakemake"]

generator = random.Random(job.wildcards.sample)
with Path(job.output[0]).open("w") as reads:
    for number in range(job.params.reads):
        read = "".join(generator.choices("ACGT", k=40))
        print(read[:10] + "GATTAC" + read[16:] if number % 10 == 0 else read, file=reads)
