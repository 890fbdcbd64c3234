"""From settings to a running pipeline: its models, its questions, its folder and its report."""
