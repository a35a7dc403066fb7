"""Does speculation pay at the batch sizes that a deployment runs now, in time and in dollars?"""
