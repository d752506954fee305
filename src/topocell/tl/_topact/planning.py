"""The fit of a default run, for the tools that judge or imitate one."""

from functools import partial

from ..._data.inputs.classifier import MULTINOMIAL
from ..._data.inputs.molecules import Section
from ..._data.spots.fitted import warn_of_misfit
from ..._data.spots.planning import Job, plan_sections
from ..._parallel import on_threads, thread_count
from ..._spots.plan import Model
from .arguments import check_options


def plan_default(
    section: Section, model: Model, spot_size: float | None, radius: int | None, n_jobs: int | None
) -> Job:
    """Fit the model to one section as `tl.topact` would, and warn if the reference does not fit."""
    options, threads = check_options(MULTINOMIAL, spot_size, radius, "disk", None, None, None), thread_count(n_jobs)
    jobs = plan_sections(
        [section], model, options, in_memory=False, threads=threads, run=partial(on_threads, n_jobs=threads)
    )
    warn_of_misfit(jobs, decides=True)
    return jobs[0]
