rule scripted:
    output:
        "results/scripted.txt",
    params:
        weights=lambda wildcards: WEIGHTS,
    script:
        "../scripts/report.py"
