"""One module for all the instances of a block, where Amaranth writes one for each."""

import re

_MODULE = re.compile(
    r"^(?P<attributes>(?:attribute .*\n)*)module (?P<name>\S+)\n(?P<body>(?:(?!end\n).*\n)*)end\n", re.M
)
_INSTANCE = re.compile(r"^  cell (?P<module>\\\S+) (?P<name>\S+)\n(?P<ports>(?:    connect .*\n)*)", re.M)
_PORT = re.compile(r"^((?:  attribute .*\n)*  wire width \d+ (?:in|out)put) \d+(.*\n)", re.M)
# A port that is no one signal is named after the number of its driver in the whole design.
_NUMBERED = re.compile(r"\\port\$\d+\$\d+")


def share_modules(netlist: str) -> str:
    """Amaranth's RTLIL with one module for all equal ones whose paths differ only in their parents' numbers
    or, unless synthesis keeps them apart, their own. Instances keep their names."""
    top, *modules = _MODULE.finditer(netlist)
    kept: dict[tuple[str, str], str] = {}
    replacements: dict[str, tuple[str, dict[str, str]]] = {}

    def replace(instance: re.Match[str]) -> str:
        if instance["module"] not in replacements:
            return instance[0]
        module, names = replacements[instance["module"]]
        lines = (line.split(None, 2) for line in instance["ports"].splitlines())
        ports = sorted(f"    connect {names.get(port, port)} {value}\n" for _, port, value in lines)
        return f"  cell {module} {instance['name']}\n{''.join(ports)}"

    texts = []
    for module in sorted(modules, key=lambda module: -module["name"].count(".")):
        name, attributes = module["name"], module["attributes"]
        body, names = _canonical(_INSTANCE.sub(replace, module["body"]))
        # Side by side, two instances of one module with the same inputs could be merged.
        path = re.sub(r"\d+(?=\.)" if "keep_hierarchy" in attributes else r"\d+", "", name)
        twin = kept.setdefault((path, body), name)
        replacements[name] = twin, names
        if twin == name:
            texts.append(f"{attributes}module {name}\n{body}end\n")
    return _INSTANCE.sub(replace, top[0]) + "".join(texts)


def _canonical(body: str) -> tuple[str, dict[str, str]]:
    """A module's text with nothing in it that depends on its place, and the new names of its ports."""
    inside = _PORT.sub("", body)
    numbered = dict.fromkeys(_NUMBERED.findall(inside) + _NUMBERED.findall(body))
    names = {old: f"\\port${n}" for n, old in enumerate(numbered)}

    def rename(text: str) -> str:
        return _NUMBERED.sub(lambda port: names[port[0]], text)

    ports = sorted((rename(rest), start) for start, rest in _PORT.findall(body))
    return "".join(f"{start} {n}{rest}" for n, (rest, start) in enumerate(ports)) + rename(inside), names
