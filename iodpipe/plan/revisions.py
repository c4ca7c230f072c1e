"""Which stored outputs a forced rerun has outdated. A digest can't tell, since it stays the same.

A forced rerun gives its jobs a revision, the time, which is stored with their outputs and passes to all that
follows. So a rerun that is cut off leaves no scores of a model that it has replaced.
"""

from collections.abc import Collection

from iodpipe.plan.job import Job, Jobs
from iodpipe.storage import state


class Revisions:
    def __init__(self, jobs: Jobs, own: list[int], forced: Collection[str] = ()) -> None:
        """`own` are the experiment's own revisions. The jobs with the digests `forced` get the last."""
        self._stored = {key: state.revision(job.out) for key, job in jobs.items() if job.out.exists()}
        self.wanted: dict[str, int] = {}
        for_models = jobs.leading_to([job for job in jobs.values() if job.record.output == "model"])
        now = own[-1] if forced else None
        for key, job in jobs.items():
            newer = {self.wanted[need.digest] for need in job.needs} | ({own[-1]} if key in forced else set())
            if key in self._stored and key in for_models:  # Another experiment's rerun retrains nothing.
                newer &= set(own)
            if key in self._stored and not job.can_run:
                newer &= {now}
            self.wanted[key] = max([self._stored.get(key, 0), *newer])

    def is_current(self, job: Job) -> bool:
        return self._stored.get(job.digest) == self.wanted[job.digest]
