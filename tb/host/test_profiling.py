"""The counters at each instruction's first and last tap."""

import dataclasses

import numpy as np
import pytest

from opendpu import Config, Context, DeviceError, NotSupportedError
from opendpu.compiler import compile_model
from opendpu.profiling import profile, profile_program
from opendpu.runtime import trace_golden
from opendpu.schedule import schedule
from opendpu_hdl.isa import Opcode

from .. import onnx_models
from ..graphs import Builder, same

TINY = Config.preset("tiny")


@pytest.fixture(scope="module")
def network():
    builder = Builder()
    builder.conv(builder.depthwise(builder.conv(builder.input((14, 14, 6)), 20), same(3)), 9, same(3))
    return schedule(builder.graph(), TINY), builder


def test_the_samples_bracket_each_instruction_and_cost_no_cycle(network):
    executable, builder = network
    with Context("sim:tiny") as context, context.prepare(executable) as job:
        fresh = profile(context, executable, builder.inputs)
        job.run(builder.inputs)
        result = profile(context, executable, builder.inputs)  # with the last job's counters standing
    assert result.totals == job.counters
    for name, output in result.outputs.items():
        np.testing.assert_array_equal(output, builder.values[name])
    np.testing.assert_equal((result.first, result.last), (fresh.first, fresh.last))

    opcodes, _, taps = executable.computations.T
    for opcode, counter in ((Opcode.ARRAY, "array_cycles"), (Opcode.VECTOR, "vector_cycles")):
        own = opcodes == opcode
        assert own.sum() > 1
        np.testing.assert_array_equal(result.last[counter][own], taps[own].cumsum())
        np.testing.assert_array_equal((result.last[counter] - result.first[counter] + 1)[own], taps[own])
        for name, total in result.totals.items():
            course = np.column_stack([result.first[name], result.last[name]])[own].ravel()
            assert (np.diff([0, *course, total]) >= 0).all()
    assert (result.last["cycles"] - result.first["cycles"] + 1 >= taps).all()
    assert result.first["read_bytes"].min() > 0


def test_a_program_gives_its_tensors_and_a_profile_of_each_stage():
    source = onnx_models.classifier()
    samples = onnx_models.random_inputs(source)
    program, frame = compile_model(source, TINY, calibration=samples), {"x": samples["x"][:1]}
    with Context("sim") as context:
        values, profiles = profile_program(context, program, frame)
    np.testing.assert_array_equal(values["y"], trace_golden(program.pipeline, frame)["y"])
    assert [each.executable for each in profiles] == list(program.executables)


def test_taps_that_the_hardware_did_not_count_are_an_error(network):
    executable, builder = network
    wrong = dataclasses.replace(executable, computations=executable.computations + np.array([0, 0, 1]))
    with Context("sim:tiny") as context, pytest.raises(DeviceError, match="ARRAY_CYCLES is"):
        profile(context, wrong, builder.inputs)


def test_only_the_simulator_is_profiled(network):
    executable, builder = network
    with Context("model:tiny") as context, pytest.raises(NotSupportedError, match="sim"):
        profile(context, executable, builder.inputs)
