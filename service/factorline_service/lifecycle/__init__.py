"""What an operator does with versions and homes. The routes and the commands both call this."""
