"""The predict task: a number or a yes/no answer for each row of a table."""
