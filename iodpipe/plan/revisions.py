"""Which stored outputs a forced rerun has outdated. A digest can't tell, since it stays the same.

A forced rerun gives its jobs a revision, the time, which is stored with their outputs and passes to all that
follows. So a rerun that is cut off leaves no scores of a model that it has replaced.
"""

from collections.abc import Collection

from iodpipe.plan.job import Job, Jobs
from iodpipe.storage import state


class Revisions:
    def __init__(self, jobs: Jobs, final: list[Job], own: list[int], forced: Collection[str] = ()) -> None:
        """`own` are the experiment's own revisions. The jobs with the digests `forced` get the last."""
        self.damage = {key: files for key, job in jobs.items() if (files := state.damage(job.out))}
        self._stored = {
            key: state.revision(job.out)
            for key, job in jobs.items()
            if job.out.exists() and key not in self.damage
        }
        self.wanted: dict[str, int] = {}
        self._pass_on(jobs, own, dict.fromkeys(forced, max(own, default=0)))
        lost = [
            job
            for key, job in jobs.leading_to(final, until=self.is_current).items()
            if job.record.output == "model" and key not in self._stored and state.was_made(job.out)
        ]
        if lost:  # Trained again, a model may differ from the one that its scores are of.
            newest = max([*self.wanted.values(), *(state.revision(job.out) for job in lost)])
            again = {job.digest: newest + 1 for job in lost}
            self._pass_on(jobs, own, again | dict.fromkeys(forced, max(own, default=0)))

    def is_current(self, job: Job) -> bool:
        return self._stored.get(job.digest) == self.wanted[job.digest]

    def _pass_on(self, jobs: Jobs, own: list[int], begun: dict[str, int]) -> None:
        for_models = jobs.leading_to([job for job in jobs.values() if job.record.output == "model"])
        for key, job in jobs.items():
            newer = {self.wanted[need.digest] for need in job.needs} | {begun.get(key, 0)}
            if key in self._stored and key in for_models:  # Another experiment's rerun retrains nothing.
                newer &= set(own)
            if key in self._stored and not job.can_run:
                newer &= set(own) & set(begun.values())
            self.wanted[key] = max([self._stored.get(key, 0), *newer])
