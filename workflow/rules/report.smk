# results/<name>: copies under readable names, the metrics and the report.

PUBLISH = "{params.program} publish {params.manifest:q} {params.folder:q}"
PUBLISHING = {
    "program": plan.program,
    "manifest": f"{plan.markers}/manifest.json",
    "folder": lambda _: plan.folder,
}


rule copy_table:
    """One table of a step, such as psedet/seed0/step1/labels.parquet, for a run that asks for it by name."""
    input:
        plan.copied,
    output:
        f"{plan.folder}/{{result}}",
    wildcard_constraints:
        result=plan.result_names(folders=False),
    retries: 0
    localrule: True
    params:
        **PUBLISHING,
    shell:
        PUBLISH + " --only={wildcards.result:q}"


rule copy_model:
    """The same for a step's model folder."""
    input:
        plan.copied,
    output:
        directory(f"{plan.folder}/{{result}}"),
    wildcard_constraints:
        result=plan.result_names(folders=True),
    retries: 0
    localrule: True
    params:
        **PUBLISHING,
    shell:
        PUBLISH + " --only={wildcards.result:q}"


rule publish:
    """Collect the metrics, and copy every step's files."""
    input:
        plan.results,
    output:
        plan.layout["published"],
    log:
        f"{plan.markers}/publish.log",
    retries: 0
    localrule: True
    params:
        **PUBLISHING,
    shell:
        PUBLISH + " 2>&1 | (" + TEE + ")"


rule report:
    """Write the page that answers how each method did, and its table."""
    input:
        plan.layout["published"],
    output:
        page=report(f"{plan.folder}/report.html", category="iodpipe"),
        csv=f"{plan.folder}/table.csv",
        latex=f"{plan.folder}/table.tex",
    log:
        f"{plan.markers}/report.log",
    retries: 0
    localrule: True
    params:
        program=plan.program,
        folder=lambda _: plan.folder,
    shell:
        "{params.program} report {params.folder:q} 2>&1 | (" + TEE + ")"


rule guard:
    """Fail if an old class has lost more AP than `max_ap_loss`. The report is there by then."""
    input:
        f"{plan.folder}/metrics.parquet",
        f"{plan.folder}/report.html",
    output:
        plan.guard_marker,
    log:
        f"{plan.markers}/guard.log",
    retries: 0
    localrule: True
    params:
        program=plan.program,
        folder=lambda _: plan.folder,
        limit=plan.layout["max_ap_loss"],
    shell:
        "{params.program} guard {params.folder:q} --max-loss {params.limit} 2>&1 | ("
        + TEE
        + ") && touch {output:q}"
