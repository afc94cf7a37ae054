rule from_module:
    input:
        workflow.source_path("template.txt"),
    output:
        "results/module.txt",
    shell:
        'echo "$(cat {input:q}) {config[size]} $WORKFLOW_TEXT" > {output}'
