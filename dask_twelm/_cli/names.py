"""What the command line calls the estimators. Listing them imports none."""

import re

import dask_twelm

# Such as "lap-lrtelm-cv" for LapLRTELMClassifierCV.
ESTIMATORS = {
    "-".join(re.findall("Lap|Local|SS|[A-Z]*ELM|Regressor|CV", name)).lower(): name
    for name in dir(dask_twelm)
    if "ELM" in name
}
