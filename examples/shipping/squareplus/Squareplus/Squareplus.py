import mobula


@mobula.op.register
class Squareplus:
    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        mobula.func.squareplus(mobula.size(x), x, self.y)

    def backward(self, dy):
        mobula.func.squareplus_gradient(mobula.size(dy), self.x, dy, self.dx)
