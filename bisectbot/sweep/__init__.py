"""Known repros on each new build: their state, their announcements and their page."""
