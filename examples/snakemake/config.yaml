samples: [a, b, c]
reads_per_sample: 2000
k: 6
