"""Files as trees of dictionaries and lists, and back, with the lengths, offsets and checksums right."""

import hashlib
import json

import flatbuffers
import numpy as np
import onnx
from google.protobuf.message import Message

from opendpu.program import HEADER, MAGIC


def message_tree(message):
    def plain(value):
        if isinstance(value, Message):
            return message_tree(value)
        return value if isinstance(value, int | float | str | bytes) else [plain(each) for each in value]

    return {field.name: plain(value) for field, value in message.ListFields()}


def cfg_tree(text):
    sections = []
    for word in text.split():
        key, equals, value = word.partition("=")
        if equals:
            values = [value] if value[0].isalpha() else json.loads(f"[{value}]")
            sections[-1][key] = values if len(values) > 1 else values[0]
        else:
            sections.append({"": word})
    return sections


def cfg_bytes(sections):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list) else value

    lines = (f"{key}={text(v)}" if key else str(v) for section in sections for key, v in section.items())
    return "\n".join(lines).encode()


def flatbuffer(tree):
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def onnx_bytes(tree):
    return onnx.ModelProto(**tree).SerializeToString()


def program_tree(content):
    _, _, text_bytes, _ = HEADER.unpack_from(content)
    data = content[HEADER.size + text_bytes :]

    def inline(node):
        if "offset" in node and "dtype" in node:
            nbytes = int(np.prod(node["shape"])) * np.dtype(node["dtype"]).itemsize
            node["content"], node["offset"] = data[node["offset"] :][:nbytes], 0
        if node.get("class") == "OnnxStage":
            node["model"] = {"onnx": message_tree(onnx.load_from_string(node["model"]["content"]))}
        if node.get("class") == "Executable":
            image, length = node["image"].pop("content"), node["instruction_bytes"]
            node["image"] |= {"instructions": image[:length], "content": image[length:]}
        return node

    return json.loads(content[HEADER.size :][:text_bytes], object_hook=inline)


def program_bytes(tree):
    """With a right header and checksum."""
    data = bytearray()

    def stored(node):
        if isinstance(node, list):
            return [stored(each) for each in node]
        if not isinstance(node, dict):
            return node
        if "onnx" in node:
            model = onnx_bytes(node["onnx"])
            node = {"dtype": "uint8", "shape": [len(model)], "offset": 0, "content": model}
        if "content" in node:
            node, start = dict(node), len(data)
            data.extend(node.pop("instructions", b"") + node.pop("content"))
            data.extend(bytes(-len(data) % 8))
            return node | {"offset": start + node["offset"]}
        return {key: stored(value) for key, value in node.items()}

    text = json.dumps(stored(tree)).encode()
    text += b" " * (-len(text) % 8)
    body = HEADER.pack(MAGIC, 1, len(text), len(data)) + text + data
    return body + hashlib.sha256(body).digest()
