from mtbench_backends.identity import _temporary, served  # TEMPORARY

ProbedCandidate = _temporary.hosted_with(served.ServedCandidate)  # TEMPORARY
