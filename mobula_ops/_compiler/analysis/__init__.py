"""The analyses. Each finds facts about a program, and changes nothing."""
