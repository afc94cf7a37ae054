"""Makes up a nucleotide database in db/, and queries in queries/ that are cut from it."""

import os
import random
import subprocess
from pathlib import Path

GENOMES, GENOME_BASES = 40, 100_000
FILES, QUERIES_A_FILE, QUERY_BASES = 12, 20, 300
MUTATION_RATE = 0.02


def make_database(genomes: list[str]) -> None:
    Path("db").mkdir(exist_ok=True)
    subprocess.run(
        ["makeblastdb", "-dbtype", "nucl", "-title", "genomes", "-out", "db/genomes", "-logfile", os.devnull],
        input="".join(f">genome{number}\n{bases}\n" for number, bases in enumerate(genomes)),
        env={**os.environ, "BLAST_USAGE_REPORT": "false"},
        text=True,
        check=True,
    )


def query(name: str, genomes: list[str], chance: random.Random) -> str:
    number, start = chance.randrange(GENOMES), chance.randrange(GENOME_BASES - QUERY_BASES)
    cut = genomes[number][start : start + QUERY_BASES]
    bases = "".join(chance.choice("ACGT") if chance.random() < MUTATION_RATE else base for base in cut)
    return f">{name}_of_genome{number}\n{bases}\n"


def main() -> None:
    chance = random.Random(1)
    genomes = ["".join(chance.choices("ACGT", k=GENOME_BASES)) for _ in range(GENOMES)]
    make_database(genomes)
    Path("queries").mkdir(exist_ok=True)
    for file in range(FILES):
        queries = (query(f"query{file}.{place}", genomes, chance) for place in range(QUERIES_A_FILE))
        Path(f"queries/{file:02}.fa").write_text("".join(queries))


if __name__ == "__main__":
    main()
