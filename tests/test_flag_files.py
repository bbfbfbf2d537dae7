"""A kernel is built again when a file that its flags name has changed."""

import platform
import subprocess

import numpy as np
import pytest

import mobula

RETURNS_V = "MOBULA_FUNC int f() { return V; }"


def value(text, *flags):
    return mobula.load_source(text, flags=flags).f()


@pytest.mark.parametrize("flag", ["@flags", "@outer", "cpu:@{}/flags", "-Wp,@{}/flags"])
def test_a_response_file_is_in_the_key(write, tmp_path, monkeypatch, flag):
    monkeypatch.chdir(tmp_path)
    write("outer", "\ufeff-O2\r\n'@flags'\r\n")
    for number in (1, 2):
        write("flags", f"-DV={number}")
        assert value(RETURNS_V, flag.format(tmp_path)) == number


def test_a_response_file_counts_as_the_flags_in_it(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "#include <v.h>\n#if WIDE\nMOBULA_FUNC double f() { return V; }\n#endif"
    write("flags", "-isystem include -DWIDE")
    for number in (1, 2):
        write("include/v.h", f"#define V {number}")
        assert value(text, "@flags") == number
    for contents, words in [("-Ofast", "fast math"), ("@flags", "itself"), ("'", "cannot be read")]:
        write("flags", contents)
        with pytest.raises(ValueError, match=words):
            value(text, "@flags")


@pytest.mark.parametrize("flags", ["-include {}", "-imacros{}", "--include={}", "-Wp,-include,{}"])
def test_a_forced_header_is_in_the_key(write, flags):
    for number in (1, 2):
        assert (
            value(RETURNS_V, *flags.format(write("v.h", f"#define V {number}")).split()) == number
        )


@pytest.mark.parametrize(
    "flags", ["{}/v.o", "-L{} -lv", "-L {} -l:libv.a", "-Wl,{}/libv.a", "-Wl,-L,{} -lv", "-lv"]
)
def test_an_object_or_a_static_library_is_in_the_key(write, tmp_path, monkeypatch, flags):
    if flags == "-lv":
        monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
    text = "int v(); MOBULA_FUNC int f() { return v(); }"
    for number in (1, 2):
        write("v.cpp", f"int v() {{ return {number}; }}")
        subprocess.run(
            "g++ -fPIC -c v.cpp && ar rcs libv.a v.o", shell=True, cwd=tmp_path, check=True
        )
        assert value(text, *flags.format(tmp_path).split()) == number


def test_a_response_file_in_the_compilers_command_is_in_the_key(write):
    for number in (1, 2):
        with mobula.config.TempConfig(CXX=f"g++ @{write('flags', f'-DV={number}')}"):
            assert value(RETURNS_V) == number


def test_a_folder_is_loaded_again_when_its_response_file_has_changed(write):
    script = """
        import mobula
        kernels = mobula.load_source({!r}, flags=["@{}"])
        mobula.op.register("Flagged")(type("Flagged", (), dict(
            forward=lambda self, x: x * kernels.f(), infer_shape=lambda self, x: (x, x))))
    """
    folder = write("Flagged/Flagged.py", script.format(RETURNS_V, write("flags", ""))).parent
    for number in (1, 2):
        write("flags", f"-DV={number}")
        assert mobula.op.load(folder).op.Flagged(np.ones(1)) == number


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundle is x86's")
def test_a_bundle_is_not_used_once_its_response_file_has_changed(write, command, python):
    flags = write("flags", "-DV=1")
    loading = f"import mobula; f = mobula.load_source({RETURNS_V!r}, flags=['@{flags}']).f"
    write("Flagged/Flagged.py", loading)
    command("build", "Flagged", "--cpu", "x86-64")
    script = f"{loading}; mobula.op.load('Flagged'); print(f())"
    assert python(script, env={"PATH": "", "CXX": None}) == "1"
    flags.write_text("-DV=2")
    assert python(script) == "2"
