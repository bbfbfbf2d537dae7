"""What an operator is (record.py), and how one call of it proceeds on any framework (call.py)."""
