"""What can be known from configs before an engine starts: do the models match, and fit?"""
