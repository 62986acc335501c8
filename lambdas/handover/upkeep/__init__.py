"""The sweep's chores that go beyond open actions: hooks, maintenance and notifications."""
