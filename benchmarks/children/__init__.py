"""Programs that the harness runs as processes of their own, so that each is timed and weighed alone."""
