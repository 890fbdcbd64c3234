from mtbench.statistics.compare import Comparison as Comparison  # TEMPORARY
from mtbench.statistics.compare import Reason as Reason  # TEMPORARY
from mtbench.statistics.compare import Test as Test  # TEMPORARY
from mtbench.statistics.compare import WorseQuestion as Fall  # TEMPORARY
from mtbench.statistics.compare import compare as compare  # TEMPORARY
from mtbench.statistics.compare import games_in_common as games_in_common  # TEMPORARY

__all__ = ["Comparison", "Fall", "Reason", "Test", "compare", "games_in_common"]  # TEMPORARY
