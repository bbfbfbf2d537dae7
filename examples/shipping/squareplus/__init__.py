from pathlib import Path

import mobula

squareplus = mobula.op.load("Squareplus", Path(__file__).parent).op.Squareplus
