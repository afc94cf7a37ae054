"""Makes up the reads of each sample in samples.tsv. One read in ten has the motif GATTAC."""

import csv
import random
from pathlib import Path

READS = 2000
LENGTH = 100


def main() -> None:
    Path("reads").mkdir(exist_ok=True)
    with Path("samples.tsv").open(newline="") as table:
        samples = [row["sample"] for row in csv.DictReader(table, delimiter="\t")]
    for sample in samples:
        chance = random.Random(sample)
        with Path(f"reads/{sample}.fastq").open("w") as fastq:
            for number in range(READS):
                bases = ("GATTAC" if number % 10 == 0 else "") + "".join(chance.choices("ACGT", k=LENGTH))
                good = chance.randrange(LENGTH // 2, LENGTH)
                qualities = "I" * good + "#" * (LENGTH - good)
                fastq.write(f"@{sample}_{number}\n{bases[:LENGTH]}\n+\n{qualities}\n")


if __name__ == "__main__":
    main()
