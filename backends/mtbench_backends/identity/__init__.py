"""Which weights are behind a name?"""
