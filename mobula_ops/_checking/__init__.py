"""What mobula.testing.check and gradcheck are made of."""
