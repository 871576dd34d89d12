"""The snippets and examples that do not simply run. Keys are regular expressions, searched for in each."""

# These run under `-m slow`, with the rest of their page.
SLOW = (
    r"^opendpu bench (dpu|ethos-u|wide|gemm|kws vww)",
    r"^opendpu generate --preset m2048",
    r"^python examples/accuracy\.py",
    r"^python examples/cores\.py| --device sim:two\.toml",
    r"^python examples/(vector_add|kernel_scaling)\.py$",
    r"^python ip/test_opendpu\.py",
    r"^python -m ziglang (?!.*firmware/kernel)",
)

# What cannot run as it is written, and the test or the file that does the same.
ELSEWHERE = {
    # These install packages, or run the tests themselves.
    r"^make ": ".ci/run",
    r"^pip install ": "tb/host/test_packaging.py",
    # These need hardware.
    r"^opendpu flash ": "tb/boards/test_build.py::test_flash_writes_the_sram_unless_asked",
    r" --self-test": "tb/boards/test_commands.py::test_an_emulated_board_passes_the_self_test",
    r"serial:/dev/": "tb/boards/test_networks.py",
    r"linux:/dev/": "tb/host/test_linux_device.py::test_a_network_from_the_command_line",
    r"^\./network ": "tb/firmware/test_linux.py::test_the_example_runs_frames_until_one_is_cut_short",
    r" camera:": "tb/host/test_detect.py::test_ctrl_c_ends_a_camera_and_keeps_its_results",
    r"^modprobe ": "tb/linux_stand_in.py",
    # This needs the user's own design round the IP.
    r"@cocotb\.test": "tb/hdl/test_cosim.py::test_cosim",
    # Synthesis takes from minutes to hours, and these tests do it for smaller designs.
    r"^opendpu build ": "tb/boards/test_build.py::test_a_bitstream_is_built_and_meets_its_clock",
    r"^yosys ": "tb/host/test_generate.py::test_yosys_infers_ultraram",
}

# Indented blocks that are formulas or listings.
NO_COMMANDS = (r"^x0\*w0 \+", r"^\(k \+ 3\) ")

# What these must print, besides ending well. The astronaut's face is from about (180, 63) to (267, 174).
PRINTS = {
    "examples/mtcnn": r"1 from O-Net\n.*\nface (1.00|0.99) from \(1[78]., [56].\) to \(2[67]., 1[67].\)",
}

# Each example that no page runs is run with no arguments, unless it is here.
EXAMPLE_ARGUMENTS = {
    "board_speed.py": "kws_int8.tflite --board ulx3s-25f",
}
SLOW_EXAMPLES = ("board_speed.py", "gemm_costs.py")
EXAMPLES_ELSEWHERE = {
    "resnet18.py": "tb/host/test_resnet18_example.py::test_it_sees_the_cat",
    "resnet18_onnx.py": "tb/host/test_resnet18_example.py::test_it_sees_the_cat",
}
