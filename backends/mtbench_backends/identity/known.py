from mtbench_backends.identity.models import hosted_model as hosted_model  # TEMPORARY
from mtbench_backends.identity.models import on_trust as on_trust  # TEMPORARY
from mtbench_backends.identity.revisions import names_weights as names_weights  # TEMPORARY
from mtbench_backends.identity.revisions import same_weights as same_weights  # TEMPORARY
