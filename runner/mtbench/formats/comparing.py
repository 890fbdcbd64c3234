from mtbench.formats.agreement import named_votes as named_votes  # TEMPORARY
from mtbench.formats.agreement import with_file as with_file  # TEMPORARY
from mtbench.formats.agreement import with_judge as with_judge  # TEMPORARY

__all__ = ["named_votes", "with_file", "with_judge"]  # TEMPORARY
