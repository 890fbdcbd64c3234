from mtbench.running.model_names import ModelTables as Tables  # TEMPORARY

__all__ = ["Tables"]  # TEMPORARY
