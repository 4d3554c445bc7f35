"""What users add: hooks, commands, skills, agents and plugins."""
