"""What several operators share. To copy an operator, copy what it uses from here too."""
