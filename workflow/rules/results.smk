rule publish:
    """Collect the metrics, and link the store's files under readable names."""
    input:
        plan.results,
        ancient(plan.published),
    output:
        plan.view_marker,
    log:
        plan.manifest_file.with_name("log.txt"),
    retries: 0
    localrule: True
    params:
        program=plan.program,
        manifest=lambda _: plan.manifest_file,
        folder=lambda _: plan.folder,
    shell:
        "{params.program} publish {params.manifest:q} {params.folder:q} 2>&1 | tee {log:q} && touch {output:q}"


rule report:
    """Write the page that answers how each method did."""
    input:
        plan.view_marker,
    output:
        page=report(plan.report, category="iodpipe"),
        marker=touch(plan.report_marker),
    log:
        plan.manifest_file.with_name("report.txt"),
    retries: 0
    localrule: True
    params:
        program=plan.program,
        folder=lambda _: plan.folder,
    shell:
        "{params.program} report {params.folder:q} 2>&1 | tee {log:q}"


rule guard:
    """Fail if an old class has lost more AP than `max_ap_loss`. The report is there by then."""
    input:
        plan.report_marker,
    output:
        plan.guard_marker,
    log:
        plan.manifest_file.with_name("guard.txt"),
    retries: 0
    localrule: True
    params:
        program=plan.program,
        folder=lambda _: plan.folder,
        limit=plan.config.max_ap_loss,
    shell:
        "{params.program} guard {params.folder:q} --max-loss {params.limit} 2>&1 | tee {log:q} && touch {output:q}"
