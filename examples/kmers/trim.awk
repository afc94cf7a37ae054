# Prints each read of a FASTQ file up to its first base whose quality is below 20.
NR % 4 == 2 { bases = $0 }
NR % 4 == 0 { print (match($0, /[!-4]/) ? substr(bases, 1, RSTART - 1) : bases) }
