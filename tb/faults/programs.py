"""Small random networks, scheduled, with their right results; and the same with other instructions."""

import dataclasses
import functools
import itertools
import random

from opendpu.executable import Executable
from opendpu.schedule import schedule
from opendpu_hdl import isa

from ..graphs import Builder, same

LAYERS = (
    lambda b, x, rng: b.depthwise(x, same(rng.randint(2, 3), rng.randint(1, 2))),
    lambda b, x, rng: b.conv(x, rng.randint(1, 20), slopes=True),
    lambda b, x, rng: b.max_pool(x, same(2, rng.randint(1, 2))),
    lambda b, x, rng: b.average_pool(x, same(2)),
    lambda b, x, rng: b.lookup(x),
    lambda b, x, rng: b.sum(x, b.input(b.shape(x))),
    lambda b, x, rng: b.multiply(x, b.input(b.shape(x))),
    lambda b, x, rng: b.minimum(x, b.input(b.shape(x))),
)


@dataclasses.dataclass(frozen=True)
class Program:
    executable: Executable
    inputs: dict
    outputs: dict

    @property
    def code(self):
        return self.executable.image[: self.executable.instruction_bytes]

    @functools.cached_property
    def instructions(self):
        return list(isa.decode(self.code, self.executable.config))

    @functools.cached_property
    def offsets(self):
        """Of each instruction in `code`, and of its end."""
        words = (isa.words(type(body), self.executable.config) for body, _ in self.instructions)
        return [isa.WORD_BYTES * at for at in itertools.accumulate(words, initial=0)]

    def numbers(self, *kinds):
        """Of the instructions of these kinds."""
        return [n for n, (body, _) in enumerate(self.instructions) if isinstance(body, kinds)]

    def with_code(self, code):
        """It must be no longer than it was, since the constants stay where they are."""
        image = bytes(code) + self.executable.image[len(code) :]
        executable = dataclasses.replace(self.executable, image=image, instruction_bytes=len(code))
        return Program(executable, self.inputs, self.outputs)

    def with_instruction(self, number, code):
        return self.with_code(
            self.code[: self.offsets[number]] + code + self.code[self.offsets[number + 1] :]
        )


@functools.cache
def program(config, number):
    """Each uses all five queues. One in four is long enough to fill the queues of `tiny`."""
    rng, builder = random.Random(number), Builder(number)
    side = (10, 14) if number % 4 == 3 else (1, 6)
    x = builder.input((rng.randint(*side), rng.randint(*side), rng.randint(1, 14)))
    x = builder.conv(x, rng.randint(1, 20), same(rng.choice([1, 1, 3])), runtime=rng.random() < 0.4)
    for layer in (rng.choice(LAYERS[2:]), *rng.sample(LAYERS, rng.randint(0, 2))):
        x = layer(builder, x, rng)
    if rng.random() < 0.3:
        builder.conv(x, rng.randint(1, 9), raw=True)
    graph = builder.graph()
    outputs = {name: builder.values[name] for name in graph.outputs}
    return Program(schedule(graph, config), builder.inputs, outputs)
