import mobula


@mobula.op.register
class Swish:
    def __init__(self, beta=1.0):
        self.beta = beta

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        mobula.func.swish(mobula.size(x), self.beta, x, self.y)

    def backward(self, dy):
        mobula.func.swish_gradient(mobula.size(dy), self.beta, self.x, dy, self.dx)
