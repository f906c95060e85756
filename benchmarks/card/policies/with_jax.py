"""A stack of dense layers in JAX, with `--option weights_mib=N` of weights."""

import jax
import jax.numpy as jnp
import numpy as np

WIDTH = 2048
LAYER_MIB = WIDTH * WIDTH * 4 // 2**20


@jax.jit
def forward(layers, pixels):
    tokens = pixels.reshape(-1, WIDTH) / 255
    for layer in layers:
        tokens = jnp.tanh(tokens @ layer)
    return tokens[:, :7]


class Stack:
    def __init__(self, weights_mib):
        keys = jax.random.split(jax.random.key(0), weights_mib // LAYER_MIB)
        self.layers = [jax.random.normal(key, (WIDTH, WIDTH)) / WIDTH**0.5 for key in keys]

    def infer(self, observation):
        image = next(iter(observation["images"].values()))
        return forward(self.layers, np.resize(image, 16 * WIDTH).astype(np.float32))


def load(settings):
    return Stack(int(settings.options["weights_mib"]))
